"""The tps suite at its smallest. A wrong page or a lost write in any round fails the run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HOME = Path(os.environ["BENCH_TREE"], "libexec", "bufmap-bench")
sys.path.insert(0, str(HOME / "python"))

from bufmap_bench import results  # noqa: E402
from bufmap_bench.suite import this_machine  # noqa: E402

BRIEF = "--scale 1 --seconds 0.005 --rounds 1 --clients 3 --out ."


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def tps(options: str, status: int = 0) -> "subprocess.CompletedProcess[str]":
    done = subprocess.run([str(HOME / "suites" / "tps"), *options.split()], capture_output=True,
                          text=True, timeout=120, check=False)
    assert done.returncode == status, done.stderr
    return done


def test_every_preset_runs_and_says_how_far_it_was_scaled() -> None:
    said = tps(BRIEF).stderr
    assert "power8_8gb runs at scale 1, scaled down 5000.0 times from 5000" in said
    assert "10.9% of it" in said and "21.9% of it" in said
    found = {experiment.name: {series.contender for series in experiment.series}
             for experiment in results.load(Path("tps.jsonl")).experiments}
    assert set(found) == {"power8_8gb", "power8_16gb", "lwlock", "read_write"}
    assert all(names >= {"bufmap", "partitioned"} for names in found.values())
    assert "partitioned_spinlock" in found["lwlock"]
    # The overview lists the losses of ours, and a baseline's loss to another is none of them.
    assert {series.contender for experiment in results.load(Path("tps.jsonl")).experiments
            for series in experiment.series if series.role == "ours"} == {"bufmap"}


def test_the_presets_have_the_published_client_counts_and_the_machines() -> None:
    listed = tps("--rounds 1 --contenders bufmap --benchmark_list_tests").stdout.split()

    def counts(preset: str) -> list[int]:
        return [int(name.split("/")[2].removeprefix("clients:"))
                for name in listed if name.startswith(preset)]

    cpus = int(this_machine()["usable cpus"])
    assert {*counts("power8_8gb")} >= {1, 8, 16, 32, 64, 128, 256, cpus}
    assert counts("power8_8gb") == counts("power8_16gb")
    assert {*counts("lwlock")} >= {6, 12, 24, 48, 96, 192, cpus}


def test_an_affinity_mask_sets_the_machines_size() -> None:
    one = {min(os.sched_getaffinity(0))}
    said = subprocess.run([HOME / "suites" / "tps", "--presets=lwlock", "--benchmark_list_tests"],
                          preexec_fn=lambda: os.sched_setaffinity(0, one), capture_output=True,
                          text=True, check=True)
    assert "lwlock runs at scale 8," in said.stderr and "/clients:1/" in said.stdout


def test_published_runs_the_originals_designs_with_its_work() -> None:
    said = tps(f"{BRIEF} --published").stderr
    assert "power8_8gb: each transaction does 56000 ns of other work" in said
    found = {experiment.name: [f"{series.contender} {series.role}" for series in experiment.series]
             for experiment in results.load(Path("tps.jsonl")).experiments}
    tables = ["bufmap ours", "bufmap_spinlock ours", "partitioned_spinlock baseline"]
    assert found == {"power8_8gb": tables, "power8_16gb": tables,
                     "lwlock": [tables[0], "partitioned_lwlock ours", tables[2]]}
    assert "other work" not in tps("--published --work 0 --benchmark_list_tests").stderr


def test_the_estimate_counts_the_rounds_that_will_run() -> None:
    said = tps("--presets power8_8gb --scale 1 --clients 1,2 --rounds 4 --seconds 30 "
               "--contenders bufmap,partitioned --benchmark_list_tests")
    assert len(said.stdout.split()) == 16
    assert re.search("estimated at 8 min: 16 rounds, with 8 min of windows and about", said.stderr)


def test_processes_write_to_files_that_are_then_removed() -> None:
    Path("data").mkdir()
    tps(f"{BRIEF} --presets read_write --processes --files data --work 1000")
    assert not list(Path("data").iterdir())


def test_a_large_layout_is_folded() -> None:
    said = tps("--layout power8 --placement scatter --benchmark_list_tests").stderr
    assert "unplaced" in said or len(os.sched_getaffinity(0)) >= 192 or (
        "the layout power8 (192 CPUs" in said and "folded onto this machine" in said)


@pytest.mark.parametrize("options, named", [
    ("--presets power9", "--presets"),
    ("--published --presets read_write", "read_write has no published curve"),
    ("--scale 0", "--scale"),
    ("--pool-size 64K", "clients need at least"),
    ("--scale 40000 --pool-size 2000G", "lower --scale or --pool-size"),
    ("--layout nonesuch", "--layout nonesuch"),
    ("--files missing", "--files missing"),
])
def test_bad_options_are_named(options: str, named: str) -> None:
    assert named in tps(options, 2).stderr
