"""The commands keep the options of release 0.2.0, and read what each release wrote."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TREE = Path(os.environ["BENCH_TREE"])
BENCH = TREE / "bin" / "bufmap-bench"
STORED = ROOT / "tests" / "formats"
# Each release's results, with a row of their matrix, a contender and one of bufmap's rates.
RESULTS = [("0.1.0/table", r"uniform 1K.*1\.39", "dynahash128", "45.5M"),
           ("0.2.0/pool", r"dependent 1K aged.*48\.4M.*3\.54.*0\.26", "partitioned", "53.9M")]

EVERY_SUITE = "--quick --out --clients --seconds --rounds --contenders"
# The options of each suite, and the values that they list.
SUITES = {
    "allocator": "--processes --loads pair small passed large",
    "coherence": "--processes --loads --layouts --entries --placement compact cores scatter "
                 "--within-node --across-nodes --other-work --accesses --checks here",
    "locks": "--processes --writers --inside --outside",
    "pgbench": "--baseline --candidate --control --workload --scale --set",
    "pool": "--processes --loads dependent independent zipf hot evicting --sizes --states fresh "
            "aged --pages small huge --page-size --max-clients --traces scan",
    "postgres": "--entries --server",
    "slru": "--processes --buffers --loads hits working_set subtrans multixact",
    "snapshots": "--processes --idle --backends",
    "storage": "--bytes --depths --directory",
    "table": "--processes --loads uniform dependent zipf hot misses batch hint hint_batch mixed "
             "churn idle --sizes --traces select_only read_write ddl --aged --pages small huge",
    "tps": "--processes --placement cores compact scatter none --layout --memory interleave "
           "first_touch --presets power8_8gb power8_16gb lwlock read_write --load select_only "
           "--scale --pool-size --work --files --small-pages --cleaner --published",
}


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def missing_from_help(words: str, *command: str | Path) -> set[str]:
    """Each command's parser writes its help, so the help lists what the parser accepts."""
    return set(words.split()) - set(re.findall(r"[\w-]+", output_of(*command, "--help")))


@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_keeps_its_options(suite: str) -> None:
    if not (TREE / "libexec/bufmap-bench/suites" / suite).exists():
        pytest.skip("this build left the suite out")
    assert not missing_from_help(f"{EVERY_SUITE} {SUITES[suite]}", BENCH, suite)


def test_the_other_commands_keep_their_options() -> None:
    assert not missing_from_help("--out --rates-only", BENCH, "report")
    assert not missing_from_help("--clients --counter", BENCH, "matrix")
    assert not missing_from_help("-f --file -r --region -p --pages --version",
                                 os.environ["INSPECT"])
    assert not missing_from_help("--dry-run --revert --checksums --reviewed --table-only",
                                 sys.executable, "-B", ROOT / "src/postgres/patch.py")


def test_dev_keeps_its_kinds_and_suites() -> None:
    assert not missing_from_help("test bench docs lint --fix release tsan asan power8 arm64 faults "
                                 "fuzz guest model odr package postgres soak", ROOT / "dev")
    assert not missing_from_help(" ".join(["peers", *SUITES]), ROOT / "dev", "bench")


@pytest.mark.parametrize("kind", ["json", "jsonl"])
@pytest.mark.parametrize("name, row, contender, rate", RESULTS)
def test_released_results_are_read(name: str, row: str, contender: str, rate: str, kind: str,
                                   tmp_path: Path) -> None:
    results = STORED / f"{name}.{kind}"
    assert re.search(row, output_of(BENCH, "matrix", results))
    assert contender in output_of(BENCH, "compare", results, STORED / f"{name}.json")
    if kind == "json":  # Plots take seconds to draw.
        assert rate in output_of(BENCH, "report", results, "--out", tmp_path)
        assert (tmp_path / "report.html").is_file()


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_inspect_reads_a_released_segment(release: str) -> None:
    report = output_of(os.environ["INSPECT"], "--file", STORED / release / "segment")
    assert "56 of 64" in report and "in 4 blocks" in report
