"""What `./dev bench pgbench` runs, and the data that each workload needs."""

import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Sequence

from bufmap_bench import BenchError
from bufmap_bench.suite import Experiment

from .cluster import Cluster

ROUNDS, SECONDS = 48, 0.1
ACCOUNTS_PER_SCALE = 100_000
PROBES, SCANNED = 2000, 20_000  # The rows that one query reads by an index, or in sequence.
COPY_FILES, COPY_ROWS = 256, 1000

# Nothing runs but the queries, and each has the plan that its workload is named for.
SETTINGS = {"autovacuum": "off", "jit": "off", "max_parallel_workers_per_gather": 0,
            "enable_hashjoin": "off", "enable_mergejoin": "off", "enable_memoize": "off",
            "enable_seqscan": "off", "enable_bitmapscan": "off",
            "wal_level": "minimal", "max_wal_senders": 0, "max_wal_size": "8GB",
            "checkpoint_timeout": "1d"}
PREWARM = """CREATE EXTENSION IF NOT EXISTS pg_prewarm;
SELECT sum(pg_prewarm(oid)) FROM pg_class WHERE relnamespace = 'public'::regnamespace"""


@dataclass(frozen=True)
class Data:
    """A table or an index, made once and read again after each restart."""

    create: str
    # Unlike a sequential scan, which keeps to a ring of buffers, index probes fill the cache.
    fill_cache: str
    # A new backend maps shared memory by page faults, 64 kB at a time. This probes about once for
    # every four buffers that the data can fill.
    map_in: str


def _probe_accounts(stride: str) -> str:
    return (f"SELECT count(abalance) FROM generate_series(1, :accounts, {stride}) probe "
            "JOIN pgbench_accounts ON aid = probe")


def _probe_hashes(table: str, keys: Sequence[str], rows: int) -> str:
    """Probes each index on a hashed key, about once in `rows` accounts."""
    probes = ", ".join(f"count((SELECT {key} FROM {table} WHERE {key} >= probe ORDER BY 1 LIMIT 1))"
                       for key in keys)
    return (f"SELECT {probes} FROM generate_series(-2147483648, 2147483647, "
            f"({rows} * 4294967296 / :accounts::int)::int) probe")


ACCOUNTS = Data("", _probe_accounts("40"), _probe_accounts(
    "greatest(200, 4 * :accounts / (SELECT setting::int FROM pg_settings "
    "WHERE name = 'shared_buffers'))"))
SCATTERED = Data("CREATE INDEX ON pgbench_accounts (hashint4(aid))",
                 _probe_hashes("pgbench_accounts", ["hashint4(aid)"], 150),
                 _probe_hashes("pgbench_accounts", ["hashint4(aid)"], 1000))
# Its leaves have room, so that splits do not begin sooner in the server that has copied more.
COPIED = Data("""CREATE TABLE copied AS
  SELECT hashint4(i) AS a, hashint4(-i) AS b FROM generate_series(1, :accounts / 2) i;
CREATE INDEX ON copied (a) WITH (fillfactor = 60);
CREATE INDEX ON copied (b) WITH (fillfactor = 60);
VACUUM copied""", _probe_hashes("copied", "ab", 200), _probe_hashes("copied", "ab", 1000))


@dataclass(frozen=True)
class Workload:
    experiment: Experiment
    query: str = ""
    builtin: str = ""  # The name of one of pgbench's own scripts, in place of a query.
    plan: str = ""  # A node that the query's plan must have. The query then counts some rows.
    session: str = ""
    data: Sequence[Data] = (ACCOUNTS,)
    options: Sequence[str] = ("--protocol=prepared",)

    @property
    def warm_up(self) -> str:
        return ";\n".join(filter(None, [*(data.map_in for data in self.data), self.session]))

    def script(self, pgbench: Path) -> str:
        if self.builtin:
            shown = subprocess.run([pgbench, f"--show-script={self.builtin}"], text=True,
                                   stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            if shown.returncode != 0:
                raise BenchError(f"{pgbench} failed: {shown.stdout}")
            return shown.stdout.split("\n", 1)[1]  # The first line is a title.
        # pgbench has no assertion, but stops at a division by zero.
        ending = " \\gset\n\\set checked 1 / :right" if self.plan else ";"
        return (f"\\set seed random(1, 2000000000)\n\\set file :seed % {COPY_FILES}\n"
                f"{self.query}{ending}\n")


JOIN = f"""SELECT (count(abalance) = {PROBES})::int AS right
FROM generate_series(1, {PROBES}) AS probe
JOIN pgbench_accounts ON aid = 1 + (hashint8(probe + :seed) & 2147483647) % :accounts"""
RANGE = f"""SELECT (count(abalance) > {PROBES // 2})::int AS right FROM pgbench_accounts
WHERE hashint4(aid) BETWEEN :seed::int AND :seed::int + {PROBES} * 4294967296 / :accounts::int"""
SCAN = f"""SELECT (count(abalance) = {SCANNED})::int AS right
FROM (SELECT abalance FROM pgbench_accounts LIMIT {SCANNED}) part"""
DDL = """CREATE TABLE scratch_:client_id (id int PRIMARY KEY);
INSERT INTO scratch_:client_id SELECT generate_series(1, 100);
DROP TABLE scratch_:client_id"""

timed = partial(Experiment, unit="tps", seconds=SECONDS, rounds=ROUNDS)
SIMPLE = ("--protocol=simple",)
WORKLOADS = {
    "select": Workload(timed("select only", "pgbench -S with prepared statements.",
                             published=["buffer_table_8gb", "buffer_table_16gb"]),
                       builtin="select-only"),
    "join": Workload(timed("index-probe join", f"A nested loop of {PROBES:,} random index probes."),
                     JOIN, plan="Index Scan"),
    "range": Workload(timed("index range scan", f"About {PROBES:,} rows, scattered over the heap."),
                      RANGE, plan="Index Scan", data=(ACCOUNTS, SCATTERED)),
    "bitmap": Workload(timed("bitmap scan", f"About {PROBES:,} rows, scattered over the heap."),
                       RANGE, plan="Bitmap Heap Scan", data=(ACCOUNTS, SCATTERED),
                       session="SET enable_indexscan = off;\nSET enable_bitmapscan = on"),
    "scan": Workload(timed("sequential scan", f"The next {SCANNED:,} rows of a large table."),
                     SCAN, plan="Seq Scan", session="SET enable_seqscan = on"),
    "connect": Workload(timed("connecting", "pgbench -S with a new connection each time."),
                        builtin="select-only", options=(*SIMPLE, "--connect")),
    # These come last, since they change the data.
    "copy": Workload(timed("COPY", f"{COPY_ROWS:,} rows into a table with two indexes on random "
                           "keys."), "COPY copied FROM '../rows.:file'", data=(COPIED,),
                     options=SIMPLE),
    "ddl": Workload(timed("DDL", "A table with a key is created, filled and dropped."), DDL,
                    data=(), options=SIMPLE),
    "tpcb": Workload(timed("TPC-B-like", "pgbench's default script, with prepared statements and "
                           "without fsync."), builtin="tpcb-like"),
}


def _data_of(workloads: Sequence[Workload]) -> list[Data]:
    return list(dict.fromkeys(data for workload in workloads for data in workload.data))


def _sql(cluster: Cluster, scale: int, statements: Sequence[str]) -> str:
    return cluster.sql(f"\\set seed 1\n\\set accounts {scale * ACCOUNTS_PER_SCALE}\n" +
                       ";\n".join(statements))


def load_data(cluster: Cluster, pgbench: Path, scale: int, workloads: Sequence[Workload]) -> None:
    cluster.run(pgbench, "--initialize", "--quiet", f"--scale={scale}")
    _sql(cluster, scale, [data.create for data in _data_of(workloads)])
    if COPIED in _data_of(workloads):
        key = partial(Random(0).randrange, -2**31, 2**31)
        for number in range(COPY_FILES):
            rows = (f"{key()}\t{key()}\n" for _ in range(COPY_ROWS))
            cluster.write(f"rows.{number}", "".join(rows))
    for workload in workloads:
        if workload.plan:
            plan = _sql(cluster, scale, [workload.session, f"EXPLAIN {workload.query}"])
            if workload.plan not in plan:
                raise BenchError(f"the {workload.experiment.name} has no {workload.plan}:\n{plan}")


def fill_cache(cluster: Cluster, scale: int, workloads: Sequence[Workload]) -> None:
    _sql(cluster, scale, [data.fill_cache for data in _data_of(workloads)])
