"""The table suite, with every contender that was built. A wrong answer from any fails the run."""

from pathlib import Path

import pytest
from bufmap_bench import results
from conftest import Programs

BRIEF = "--seconds 0.001 --rounds 1 --out ."
BUILT_IN = {"bufmap", "dynahash128", "dynahash16", "dynahash128_lwlock", "dynahash128_scalable"}
HEADER = "op;tablespace;database;relation;fork;block;buffer;result\r\n"


def contenders() -> dict[str, set[str]]:
    return {experiment.name: {series.contender for series in experiment.series}
            for experiment in results.load(Path("table.jsonl")).experiments}


def test_every_load_runs_on_every_contender(run: Programs) -> None:
    run.suite(f"table {BRIEF} --sizes 1K --clients 3 --loads step,uniform,dependent,zipf,hot,"
              "misses,batch,hint,hint_dependent,hint_batch,mixed,churn,idle")
    found = contenders()
    everyone = found["uniform 1K aged"]
    assert everyone >= BUILT_IN
    assert all(found[f"{load} 1K aged"] == everyone
               for load in ("step", "zipf", "hot", "misses", "mixed", "churn"))
    assert found["dependent 1K aged"] == everyone | {"floor"}
    assert found["batch 1K aged"] >= {"bufmap", "bufmap_single"}
    assert all(found[f"{load} 1K aged"] == {"bufmap", "bufmap_exact"}
               for load in ("hint", "hint_dependent", "hint_batch"))
    assert found["idle 1K aged"] == {"bufmap_idle", "bufmap"}


def test_processes_share_the_tables_that_allow_it(run: Programs) -> None:
    run.suite(f"table {BRIEF} --sizes 1K --clients 3 --rounds 2 --loads step,churn --processes "
              "--fresh --blocks runs")
    assert contenders() == {"step 1K runs": BUILT_IN, "churn 1K runs": BUILT_IN}


def test_a_contender_is_left_out_past_its_limit_on_clients(run: Programs) -> None:
    said = run.suite("table --clients 256,257 --benchmark_list_tests")
    assert "dynahash128_scalable stops at 256 clients" in said.stderr
    assert "scalable/clients:256" in said.stdout and "scalable/clients:257" not in said.stdout


def test_the_bundled_traces_are_found_and_every_answer_matches(run: Programs) -> None:
    said = run.suite(f"table {BRIEF} --traces select_only,read_write,ddl --clients 3 "
                     "--contenders bufmap").stderr
    for calls in (25152, 243928, 246531):
        assert f"all {calls} of bufmap's answers match" in said
    assert len(contenders()) == 3


def test_a_users_trace_is_replayed_by_everyone(run: Programs) -> None:
    Path("mine.csv").write_text(HEADER + "insert;1;2;3;0;4;9;-1\r\ninsert;1;2;3;0;4;8;9\r\n"
                                "erase;1;2;3;0;5;;-1\r\n")
    said = run.suite(f"table {BRIEF} --traces mine.csv --clients 2,3").stderr
    assert "all 3 of bufmap's answers match" in said and "too few tags for 3 clients" in said
    assert contenders()["replay mine.csv"] >= {"bufmap", "dynahash128"}


def test_a_bad_trace_is_refused_by_file_and_line(run: Programs) -> None:
    Path("mine.csv").write_text(HEADER + "insert;1;2;3;0;x;9;-1\r\n")
    assert "mine.csv: line 2: block is 'x'" in run.suite("table --traces mine.csv", 1).stderr


@pytest.mark.parametrize("options, named", [
    ("--sizes 1T", "--sizes: '1T'"),
    ("--loads uniformly", "--loads"),
    ("--loads churn --sizes 64 --clients 64", "--sizes: 64 clients need"),
    ("--pages huge --processes", "--pages huge is for threads"),
])
def test_bad_options_are_named(run: Programs, options: str, named: str) -> None:
    assert named in run.suite(f"table {options}", 2).stderr
