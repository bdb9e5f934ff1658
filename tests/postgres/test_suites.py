"""The two benchmark suites, in their smallest form. Speed is not judged here."""

import itertools
import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from bufmap_postgres.restarts import describe_ratio, every_order
from bufmap_postgres.turns import Turn, add_log


@pytest.fixture
def scratch():
    """The suites' TMPDIR, which the server's account can reach. They must leave it empty."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)
        assert not os.listdir(directory)


@pytest.fixture
def launch(build, scratch, tmp_path):
    home = build / "bench/libexec/bufmap-bench"
    # PGHOST stands for a user's own server, which the suites must leave alone.
    environment = {**os.environ, "PYTHONPATH": str(home / "python"), "TMPDIR": str(scratch),
                   "PGHOST": str(tmp_path)}
    return lambda suite, *options: subprocess.Popen(
        [home / "suites" / suite, "--out", tmp_path, *options], env=environment,
        stderr=subprocess.PIPE, text=True)


def rounds_of(process, journal):
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    records = [json.loads(line) for line in journal.read_text().splitlines()]
    rounds = [record for record in records if record["record"] == "round"]
    for record in rounds:
        counters = record["counters"]
        assert counters["slowest_client"] - 1 < record["rate"] / 3 < counters["fastest_client"] + 1
        assert 0 < counters["p50_ns"] <= counters["p99_ns"] <= counters["max_ns"]
    return rounds


def test_times_both_tables_and_both_locks(launch, tmp_path):
    process = launch("postgres", "--entries=16384", "--clients=3", "--rounds=1", "--seconds=0.2")
    rounds = rounds_of(process, tmp_path / "postgres.jsonl")
    assert len({(record["experiment"], record["contender"]) for record in rounds}) == 17


def test_sweeps_two_installations(launch, installation, tmp_path):
    process = launch("pgbench", "--baseline", installation, "--candidate", installation.parent,
                     "--scale=1", "--set=shared_buffers=32MB", "--clients=3", "--rounds=1",
                     "--seconds=0.5", "--contenders=baseline,candidate")
    rounds = rounds_of(process, tmp_path / "pgbench.jsonl")
    assert [(record["experiment"], record["role"]) for record in rounds] == [
        (name, role) for name in (
            "select only", "index-probe join", "index range scan", "bitmap scan", "sequential scan",
            "connecting", "COPY", "DDL", "TPC-B-like") for role in ("baseline", "ours")]


def test_shares_the_rounds_among_restarts_beside_a_second_baseline(launch, installation, tmp_path):
    process = launch("pgbench", "--baseline", installation, "--candidate", installation,
                     "--scale=1", "--set=shared_buffers=32MB", "--clients=3", "--rounds=3",
                     "--restarts=2", "--workload=select", "--prewarm")
    assert len(rounds_of(process, tmp_path / "pgbench.jsonl")) == 9
    assert re.search(r"select only, clients 3: candidate \S+ \(\S+ to \S+\); baseline again \S+ \(",
                     (tmp_path / "pgbench.jsonl").read_text())


def test_restarts_take_every_order_and_give_each_server_each_place():
    orders = every_order("abc")
    assert sorted(map(tuple, orders)) == list(itertools.permutations("abc"))
    assert all(sorted(place) == list("abc") for place in zip(*orders[:3]))


def test_the_interval_is_over_restarts():
    assert describe_ratio([1.1, 1 / 1.1] * 3) == "1.000 (0.896 to 1.116)"
    assert describe_ratio([2]) == "2.000 (one restart gives no interval)"


def test_a_transaction_counts_in_the_turn_in_which_it_began():
    turns = [Turn(10, 12, [0, 0]), Turn(20, 24, [0, 0])]
    add_log(turns, ["0 1 2000000 0 11 0",  # It began during the warm-up.
                    "0 2 500000 0 11 500000",
                    "1 1 9000000 0 20 100",  # Its answer was read in the next turn.
                    "1 2 1000 0 21 0",
                    "1 3 1000 0 25 0"])  # It began as pgbench was ending.
    assert [turn.client_rates for turn in turns] == [[0.5, 0.5], [0, 0.25]]
    assert [turn.latencies_ns for turn in turns] == [[5e8], [1e6]]


def test_an_interrupted_suite_removes_its_cluster(launch, scratch):
    process = launch("postgres", "--entries=16384", "--clients=2", "--seconds=1000")
    assert "PostgreSQL" in process.stderr.readline()
    postmaster, = [path.read_text().split()[0] for path in scratch.glob("*/data/postmaster.pid")]
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=60)
    assert process.returncode == 130
    assert not Path("/proc", postmaster).exists()


@pytest.mark.parametrize("option, cause", [
    ("--candidate=/nonexistent", "neither /nonexistent nor its bin"),
    ("--restarts=100", "48 rounds are too few"),
    ("--contenders=control", "'control' is not one of"),
    ("--set=shared_buffers", "is not NAME=VALUE"),
    ("--set=shared_buffers=many", 'invalid value for parameter "shared_buffers"'),
])
def test_names_a_bad_option(launch, installation, option, cause):
    process = launch("pgbench", "--baseline", installation, "--candidate", installation, option)
    _, errors = process.communicate()
    assert process.returncode != 0 and cause in errors and "Traceback" not in errors
