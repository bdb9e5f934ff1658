"""The pool suite, with every contender that was built. A wrong page from any fails the run."""

import gzip
import json
from pathlib import Path

import pytest
from bufmap_bench import results
from conftest import Programs

BRIEF = "--seconds 0.001 --rounds 1 --page-size 512 --out ."
LONGER = BRIEF.replace("0.001", "0.01")  # For enough steps to judge a share.
CACHES = {"bufmap", "partitioned"}
ALL = CACHES | {"floor", "array", "bufmap_optimistic", "bufmap_recent", "bufmap_batch"}


def experiments() -> dict[str, results.Experiment]:
    return {experiment.name: experiment
            for experiment in results.load(Path("pool.jsonl")).experiments}


def contenders() -> dict[str, set[str]]:
    return {name: {series.contender for series in experiment.series}
            for name, experiment in experiments().items()}


def test_every_load_runs_on_every_contender(run: Programs) -> None:
    run.suite(f"pool {BRIEF} --sizes 64 --clients 3 --pages small "
              "--loads dependent,independent,zipf,hot,evicting")
    found = contenders()
    peers = found["hot 64 aged"] - ALL
    assert peers in (set(), {"rocksdb_hyper_clock", "rocksdb_lru"})
    for state in ("fresh", "aged"):
        assert found.pop(f"dependent 64 {state}") == ALL - {"bufmap_batch"} | peers
        for load in ("independent", "zipf", "hot"):
            assert found.pop(f"{load} 64 {state}") == ALL | peers
    assert found == {"evicting 64 aged": CACHES | peers}


def test_processes_share_the_pools(run: Programs) -> None:
    run.suite(f"pool {BRIEF} --sizes 64 --clients 3 --states aged --loads hot,evicting --processes")
    assert contenders() == {"hot 64 aged": ALL, "evicting 64 aged": CACHES}


@pytest.mark.parametrize("clients", ["--clients 1,3", "--clients 1,3 --processes"])
def test_steady_loads_miss_as_often_as_their_data_demands(run: Programs, clients: str) -> None:
    run.suite(f"pool {LONGER} --sizes 256 --loads steady_uniform,steady_skewed {clients}")
    assert contenders() == {f"steady_{skew} 256{suffix}": CACHES | {"array"}
                            for skew in ("uniform", "skewed") for suffix in ("", " with 3 clients")}
    for series in experiments()["steady_uniform 256"].series:
        assert list(series.points) == [102, 110, 150, 300, 700]
        for percent, point in series.points.items():
            (only,) = point.rounds
            if only.rate * only.seconds > 500:  # A window may pass while its client has no CPU.
                assert only.counters["hit_rate"] == pytest.approx(100 / percent, abs=0.12)


@pytest.mark.parametrize("clients", ["--clients 3", "--clients 3 --processes"])
def test_the_tree_misses_only_where_it_outgrows_the_cache(run: Programs, clients: str) -> None:
    loads = ("btree_lookup", "btree_update", "btree_insert")
    run.suite(f"pool {LONGER} --sizes 256 --loads {','.join(loads)} {clients}")
    assert contenders() == {f"{load} {place} 256": {"bufmap", "array"}
                            for load in loads for place in ("in memory", "evicting")}
    for name, experiment in experiments().items():
        for series in experiment.series:
            (only,) = series.points[3].rounds
            misses = only.counters["misses_per_step"]
            if "in memory" in name:
                assert misses == 0
            elif only.rate * only.seconds > 100:
                assert misses > 0.5


def test_the_array_is_a_rival_but_speed_ups_stay_over_postgresqls_design(run: Programs) -> None:
    run.suite(f"pool {BRIEF} --sizes 64 --clients 1 --states aged --loads hot --pages small")
    assert [series.contender for series in experiments()["hot 64 aged"].series
            if series.role == "baseline"] == ["partitioned", "array"]


def test_a_users_file_gets_hit_rates_a_plot_and_json(run: Programs) -> None:
    Path("loop.txt").write_text("".join(f"{7 * (i % 100)}\n" for i in range(1000)))
    run.bench("pool --traces loop.txt --sizes 80,100 --out .")
    rates = {series.contender: [round(point.rate().median) for point in series.points.values()]
             for series in experiments()["hit rate loop.txt"].series}
    assert rates["lru"] == [0, 90] and rates["arc"][1] == rates["s3_fifo"][1] == 90
    assert rates["bufmap"][0] >= 50 and rates["bufmap"][1] == 90
    assert "hit rate loop.txt" in json.dumps(json.loads(Path("pool.json").read_text()))
    assert "<svg" in Path("pool-hit-rate-loop-txt.svg").read_text()


def test_a_table_is_refused_until_its_columns_are_named(run: Programs) -> None:
    rows = "".join(f"{i * 10},10\n" for i in range(100))
    Path("runs.csv.gz").write_bytes(gzip.compress(f"block,count\n{rows}".encode()))
    options = "pool --traces runs.csv.gz,select_only --sizes 100 --contenders lru --out ."
    assert "--trace-columns page,?" in run.suite(options, 1).stderr
    said = run.suite(f"{options} --trace-columns page,pages").stderr
    assert "has 1000 references to 1000 pages, read as page,pages" in said


def test_a_block_trace_is_cut_into_pages_of_the_given_size(run: Programs) -> None:
    Path("web_0.csv").write_text("1,web,0,Read,0,65536,9\n2,web,0,Write,4096,4096,9\n")
    said = run.suite("pool --traces web_0.csv --trace-format msr --page-size 4K --out .").stderr
    assert "has 17 references to 16 pages" in said


def test_a_bundled_trace_is_found(run: Programs) -> None:
    run.suite("pool --traces select_only --sizes 100 --contenders bufmap,lru --out .")
    assert contenders() == {"hit rate select_only": {"bufmap", "lru"}}


def test_a_working_set_survives_the_scan(run: Programs) -> None:
    run.suite("pool --traces scan --sizes 256 --out .")
    kept = {series.contender: series.points[256].rate().median
            for series in experiments()["scan survival"].series}
    assert kept["bufmap"] >= 95 and kept["bufmap_ring"] >= 99


def test_a_bad_file_is_refused_by_name_and_line(run: Programs) -> None:
    Path("mine.txt").write_text("1\n2\nthree\n")
    assert "mine.txt: line 3: the page is 'three'" in run.suite("pool --traces mine.txt", 1).stderr


@pytest.mark.parametrize("options, named", [
    ("--page-size 1000", "--page-size: 1000 is not a power of two"),
    ("--traces a --trace-format vscsi", "--trace-format: 'vscsi' is none of lis, msr"),
    ("--traces a --trace-columns page,size", "--trace-columns: 'size' is none of key, page"),
    ("--trace-format msr", "need files in --traces"),
    ("--loads hot --sizes 8 --clients 9", "--sizes: a timed load needs"),
    ("--loads btree_insert --sizes 64 --clients 17", "a B+tree needs from 68 to"),
    ("--loads hot --pages huge --processes", "--pages huge is for threads"),
])
def test_bad_options_are_named(run: Programs, options: str, named: str) -> None:
    assert named in run.suite(f"pool {options}", 2).stderr
