#!/usr/bin/python3
"""Compares PostgreSQL installations in interleaved pgbench sweeps, each on a throwaway cluster.

A second copy of the baseline shows what a ratio is when nothing differs. The servers restart in
every order, and all run at once, so there must be memory for the shared buffers of each.
"""

import argparse
import re
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Mapping, Optional, Sequence

from bufmap_bench import BenchError
from bufmap_bench.suite import Point, Round, Suite, run_suite, whole_number
from bufmap_postgres import workloads
from bufmap_postgres.cluster import Cluster, find_programs
from bufmap_postgres.counters import spread
from bufmap_postgres.restarts import describe_ratio, drop_from_page_cache, every_order
from bufmap_postgres.turns import take_turns
from bufmap_postgres.workloads import ACCOUNTS_PER_SCALE, WORKLOADS, Workload

BASELINE, TWIN = "baseline", "baseline again"
ROLES = {BASELINE: "baseline", "candidate": "ours", TWIN: "reference", "control": "reference"}

Result = tuple[float, dict[str, float]]  # A round's rate and counters.


@dataclass
class Match:
    """One workload at one client count. Its rounds are shared out among the restarts."""

    workload: Workload
    clients: int
    results: dict[str, list[list[Result]]] = field(default_factory=dict)  # By server and restart.
    failure: Optional[BenchError] = None

    def play(self, clusters: Mapping[str, Cluster], pgbench: Path, scale: int, restart: int,
             rounds: int, seconds: float) -> None:
        if self.failure:
            return
        try:
            played = take_turns(
                clusters, pgbench, self.workload.script(pgbench), self.workload.warm_up,
                self.clients, rounds, seconds, *self.workload.options, f"--define=scale={scale}",
                f"--define=accounts={scale * ACCOUNTS_PER_SCALE}", f"--random-seed={restart}")
            if not all(any(turn.counts) for turns in played.values() for turn in turns):
                raise BenchError("no transaction began inside a window; raise --seconds")
        except BenchError as error:
            self.failure = error
            return
        for name, turns in played.items():
            self.results.setdefault(name, []).append([
                (sum(turn.client_rates), spread(turn.client_rates, turn.latencies_ns))
                for turn in turns])

    def report(self, contender: str, window: Round) -> None:
        if self.failure:
            raise self.failure
        rounds = [result for restart in self.results[contender] for result in restart]
        window.rate, window.counters = rounds[window.number]

    def ratios(self, contender: str) -> list[float]:
        """For each restart, the median of its rounds' ratios to the baseline."""
        return [statistics.median(rate / base for (rate, _), (base, _) in zip(own, baseline))
                for own, baseline in zip(self.results[contender], self.results[BASELINE])]

    def summary(self) -> str:
        return f"{self.workload.experiment.name}, clients {self.clients}: " + "; ".join(
            f"{name} {describe_ratio(self.ratios(name))}" for name in ROLES
            if name in self.results and name != BASELINE)


def restart_in_order(clusters: Mapping[str, Cluster], scale: int, chosen: Sequence[Workload],
                     prewarm: bool = False) -> None:
    """Memory is placed when it is first touched, so each server fills its cache in its turn."""
    for cluster in clusters.values():
        cluster.stop()
    for cluster in clusters.values():
        drop_from_page_cache(cluster.programs / "postgres")
    for cluster in clusters.values():
        cluster.start()
        if prewarm:
            cluster.sql(workloads.PREWARM)
        workloads.fill_cache(cluster, scale, chosen)


def setting(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([\w.]+)=(.*)", text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=VALUE")
    return match[1].lower(), match[2]


def parse_options(suite: Suite) -> argparse.Namespace:
    add = suite.parser.add_argument
    add("--baseline", type=Path, required=True, metavar="DIR",
        help="the prefix or bin directory of one server; its pgbench drives them all")
    add("--candidate", type=Path, required=True, metavar="DIR", help="that of the other")
    add("--control", type=Path, metavar="DIR",
        help="that of one more, such as a server with only a part of the candidate's change")
    add("--workload", choices=WORKLOADS, action="append", help="run only this one; may be repeated")
    add("--restarts", type=whole_number(1, 1000), metavar="N",
        help="how many restarts share the rounds (default: one for each order of the servers)")
    add("--scale", type=whole_number(1, 20000), default=50, metavar="N",
        help="pgbench's scale factor, about 22 MB each (default: %(default)s)")
    add("--prewarm", action="store_true",
        help="fill the caches in block order, by pg_prewarm, and not through the indexes")
    add("--set", type=setting, action="append", default=[], metavar="NAME=VALUE",
        help="a setting for every server (default: shared_buffers=2GB)")
    options = suite.parse()
    options.rounds = options.rounds or (3 if options.quick else workloads.ROUNDS)
    options.seconds = options.seconds or workloads.SECONDS / (2 if options.quick else 1)
    if (options.restarts or 0) > options.rounds:
        suite.parser.error(f"--restarts: {options.rounds} rounds are too few; raise --rounds")
    return options


def create_clusters(suite: Suite, options: argparse.Namespace) -> dict[str, Cluster]:
    settings = {**workloads.SETTINGS, "shared_buffers": "2GB",
                "max_connections": 2 * max(suite.clients()) + 10, **dict(options.set)}
    installations = {BASELINE: options.baseline, "candidate": options.candidate,
                     TWIN: options.baseline, "control": options.control}
    known = [name for name in installations if installations[name]]
    for name in set(options.contenders or []) - set(known):
        suite.parser.error(f"--contenders: '{name}' is not one of: {', '.join(known)}")
    clusters = {name: Cluster(installations[name], settings) for name in known
                if name in (options.contenders or known)}
    suite.note(f"scale {options.scale}, shared_buffers {settings['shared_buffers']}" +
               (", prewarmed" if options.prewarm else ""))
    return clusters


def main(suite: Suite) -> None:
    options = parse_options(suite)
    clusters = create_clusters(suite, options)
    pgbench = find_programs(options.baseline) / "pgbench"
    if not pgbench.is_file():
        raise BenchError(f"{pgbench} does not exist")
    chosen = [WORKLOADS[key] for key in WORKLOADS if key in (options.workload or WORKLOADS)]
    matches = [Match(workload, clients) for workload in chosen for clients in suite.clients()]
    orders = every_order(list(clusters))
    restarts = options.restarts or min(len(orders), options.rounds)

    with ExitStack() as running:
        for name, cluster in clusters.items():
            running.enter_context(cluster)
            table = cluster.sql("SELECT name FROM pg_shmem_allocations "
                                "WHERE name = 'bufmap buffer table'") or "its own buffer table"
            suite.note(f"{name}: {cluster.sql('SELECT version()')}, with {table}")
        with ThreadPoolExecutor() as threads:
            list(threads.map(partial(workloads.load_data, pgbench=pgbench, scale=options.scale,
                                     workloads=chosen), clusters.values()))
        for restart in range(restarts):
            ordered = {name: clusters[name] for name in orders[restart % len(orders)]}
            print(f"restart {restart + 1} of {restarts}: {', '.join(ordered)}", file=sys.stderr)
            restart_in_order(ordered, options.scale, chosen, options.prewarm)
            rounds = len(range(restart, options.rounds, restarts))
            for match in matches:
                match.play(ordered, pgbench, options.scale, restart, rounds, options.seconds)

    compares = BASELINE in clusters and len(clusters) > 1
    if compares:
        suite.note(f"rates over the baseline's, with 95% intervals over {restarts} restarts:")
    for match in matches:
        if compares and not match.failure:
            suite.note(match.summary())
        for name in clusters:
            suite.add(match.workload.experiment,
                      Point(name, partial(match.report, name), ROLES[name], match.clients))
    suite.run()


if __name__ == "__main__":
    sys.exit(run_suite("pgbench", __doc__, main))
