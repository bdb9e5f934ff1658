"""The coherence suite at its smallest: what it reports, and that it calls a model a model."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HOME = Path(os.environ["BENCH_TREE"], "libexec", "bufmap-bench")
sys.path.insert(0, str(HOME / "python"))

from bufmap_bench import overview, page, results, tables  # noqa: E402


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def coherence(options: str, status: int = 0) -> str:
    done = subprocess.run([str(HOME / "suites" / "coherence"), "--out", ".", *options.split()],
                          capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr


def test_every_figure_is_labelled_and_the_hottest_line_is_named() -> None:
    coherence("--loads hot --layouts power8 --clients 2,16 --accesses 65536 --checks none")
    run = results.load(Path("coherence.jsonl"))
    (experiment,) = run.experiments
    assert {"lines_written", "transfers_within_node", "transfers_across_nodes"} <= set(
        experiment.counters())
    rows = tables.rates(experiment)[1:] + tables.ratios(experiment)[1:]
    assert len(rows) == 5 and all("modelled" in row[0] for row in rows)
    assert all("modelled" in note for note in run.notes)
    assert any("dynahash128" in note and "hottest: partition lock" in note for note in run.notes)
    top, below = page.render([run], overview.of([run]), {}).split("<h3")
    assert "128-byte lines" in top and "hottest" not in top and "hottest" in below


def test_the_check_sets_the_model_beside_measured_rates() -> None:
    coherence("--loads hot --benchmark_filter=here_hot/bufmap/clients:1/")
    (here,) = results.load(Path("coherence.jsonl")).experiments
    measured, modelled = (series.points[1] for series in here.series)
    assert [series.source for series in here.series] == ["measured", "modelled"]
    assert modelled.counter("modelled_over_measured").median == pytest.approx(
        modelled.rate().median / measured.rate().median, rel=1e-3)


# The model's clients take turns, so only the probe shows a race in a load's own state.
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
@pytest.mark.parametrize("load", ["churn bufmap", "neighbours bufmap", "writers scalable",
                                  "evicting bufmap", "commits bufmap", "newest_page bufmap"])
def test_a_load_that_writes_runs_on_two_threads(load: str) -> None:
    done = subprocess.run([str(HOME / "tools" / "coherence-probe"), *load.split(), "2"],
                          capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0 or "too busy" in done.stderr, done.stderr


@pytest.mark.parametrize("options, named", [
    ("--clients 257", "at most 256"),
    ("--layouts power99", "power99"),
    ("--loads nonesuch", "--loads"),
    ("--within-node 0", "--within-node"),
    ("--processes", "--processes"),
])
def test_bad_options_are_named(options: str, named: str) -> None:
    assert named in coherence(options, 2)
