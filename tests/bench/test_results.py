"""The arithmetic and the file formats, on results whose answers are known."""

import json
from pathlib import Path
from typing import Any

import pytest
from bufmap_bench import BenchError, export, ratios, results
from bufmap_bench.cli import main

Rates = dict[str, list[float]]  # By "contender role [source]", a rate for each round.
Output = pytest.CaptureFixture[str]


@pytest.fixture(autouse=True)
def scratch(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def journal(rates: Rates, name: str = "s.jsonl", cpus: str = "2") -> Path:
    records: list[dict[str, Any]] = [
        dict(record="suite", format="bufmap-bench", version=1, name="s", date="", arguments=[],
             machine={"cpus": cpus}),
        dict(record="experiment", name="e", description="", unit="ops/s", x_axis="clients",
             published=[], plotted=[])]
    for who, values in rates.items():
        contender, role, source = [*who.split(), "measured"][:3]
        records += [dict(record="round", experiment="e", contender=contender, role=role, x=4,
                         source=source, clients=4, oversubscribed=True, round=number, seconds=1,
                         rate=rate, counters={"bytes": 64, "undefined": None})
                    for number, rate in enumerate(values)]
    Path(name).write_text("".join(json.dumps(one) + "\n" for one in [*records, {"record": "end"}]))
    return Path(name)


def quotients(rates: Rates) -> dict[str, ratios.Ratio]:
    (experiment,) = results.load(journal(rates)).experiments
    return {one.label(): one.ratios[4] for one in ratios.comparisons(experiment)}


def test_a_ratio_is_the_median_of_same_round_ratios() -> None:
    found = quotients({"a ours": [10, 200, 60], "b baseline": [10, 100, 15]})
    assert found["a / b"].value == results.Estimate(2, 1.5, 3)  # The medians would give 4.


def test_the_best_peer_is_no_baseline_or_reference() -> None:
    found = quotients({"a ours": [12], "p peer": [3], "q peer": [4], "b baseline": [6],
                       "r reference": [24]})
    assert found["a / best peer"] == ratios.Ratio(results.Estimate(3, 3, 3), "q", (3,))
    assert found["a / r"].value.median == 0.5


def test_measured_and_modelled_rates_never_meet() -> None:
    found = quotients({"a ours": [4], "a ours modelled": [900], "b baseline modelled": [100]})
    assert {label: ratio.value.median for label, ratio in found.items()} == {"a / b (modelled)": 9}


def test_a_round_that_is_missing_or_did_nothing_gives_no_ratio() -> None:
    assert quotients({"a ours": [5, 6, 7], "b peer": [0, 3]})["a / b"].value.median == 2


def test_published_curves_become_speed_ups_and_each_has_its_credit() -> None:
    found = ratios.published("buffer_table_8gb")
    assert found.speed_ups["lock_free / dynahash"][128] == 422621 / 183177
    rows = (ratios.DATA / "published_curves.csv").read_text().splitlines()[1:]
    assert all(ratios.published(name).credit for name in {row.split(",")[0] for row in rows})


def test_the_json_holds_all_that_the_journal_did() -> None:
    run = results.load(journal({"a ours": [1, 2], "a ours modelled": [3], "b peer": [4, 5]}))
    export.write_json(run, Path("s.json"))
    assert results.load(Path("s.json")) == run


def test_a_journal_that_ends_in_mid_line_keeps_the_lines_before() -> None:
    path = journal({"a ours": [1, 2, 3]})
    path.write_text(path.read_text()[:-40])
    run = results.load(path)
    assert not run.complete and run.experiments[0].points()[0].rate().median == 1.5


@pytest.mark.parametrize("good, bad, message", [
    ('"version": 1', '"version": 2', "s.jsonl: its format is version 2"),
    ("bufmap-bench", "other", "not a bufmap-bench result"),
    ('"name": "s"', '"name": "../s"', "not a suite's name"),
    ('"rate": 1', '"rate": "fast"', "line 3: 'fast' is not a finite number"),
    ('"rate"', '"speed"', "line 3: the field 'rate' is missing"),
    ('"unit"', "unit", "line 2: this is not JSON"),
])
def test_a_bad_file_is_refused_with_its_cause(good: str, bad: str, message: str) -> None:
    path = journal({"a ours": [1]})
    path.write_text(path.read_text().replace(good, bad))
    with pytest.raises(BenchError, match=message):
        results.load(path)


def test_compare_calls_only_clear_changes(capsys: Output) -> None:
    journal({"a ours": [9, 10, 11], "b peer": [5, 10, 15], "c peer": [4, 4, 4], "d peer": [1]},
            "old.jsonl")
    journal({"a ours": [19, 20, 21], "b peer": [6, 12, 18], "c peer": [2, 2, 2]}, "new.jsonl", "8")
    assert main(["compare", "old.jsonl", "new.jsonl"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split("*")[1].split() for line in lines[1:4]] == [
        ["10", "20", "2.00", "faster"], ["10", "12", "1.20"], ["4", "2", "0.50", "slower"]]
    assert lines[-2:] == ["1 points are only in the old results", "cpus differs: 2 -> 8"]


def test_compare_refuses_what_it_cannot_match(capsys: Output) -> None:
    journal({"a ours": [1]}, "old.jsonl")
    journal({"b ours": [1]}, "new.jsonl")
    assert main(["compare", "old.jsonl", "new.jsonl"]) == 1
    assert "no point in common" in capsys.readouterr().err
    assert main(["compare", "old.jsonl", "absent.json"]) == 1
    assert "absent.json" in capsys.readouterr().err


def test_the_matrix_is_markdown_and_keeps_losing_cells(capsys: Output) -> None:
    journal({"a ours": [2e6], "b baseline": [1e6], "p peer": [4e6]})
    assert main(["matrix", "."]) == 0
    heading, _, row = capsys.readouterr().out.splitlines()
    assert heading == "| experiment | clients | ours | rate | best peer | p | b |"
    assert row == "| e | 4* | a | 2M | 0.50 (p) | 0.50 | 2.00 |"
    assert main(["matrix", ".", "--counter", "bytes"]) == 0
    assert capsys.readouterr().out.endswith("| e | 4* | 64 | 64 | 64 |\n")
    assert main(["matrix", ".", "--clients", "1"]) == 1


def test_an_earlier_releases_model_of_a_published_experiment_is_still_plotted() -> None:
    stored = journal({"spinlock_guarded baseline modelled": [4], "wait_free ours modelled": [6]})
    stored.write_text(stored.read_text().replace('"published": []', '"published": ["lwlock"]'))
    assert main(["report", str(stored), "--out", "again"]) == 0
    assert "wait_free_shared" in Path("again/s-e.svg").read_text()
