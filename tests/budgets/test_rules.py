"""The rules by which check.py reads counts and judges them."""

import pytest

import check

HIT = ("instructions", "pool hit", "C")
PROFILE = """desc: Trigger: Client Request: {event};pool hit;C;10
events: Ir sysCount sysTime
fn=loop
0x10 50
cfn=get
calls=10 0x20
0x14 9400 20 1
fn=get
0x20 400 20 1
fn=__memcpy_avx_unaligned_erms
0x30 9000
totals: 9450 20 1
"""


def verdict(count, budget, build="ours"):
    return check.judge({HIT: count}, check.Budgets("ours", {HIT: budget}), build)


def test_a_profile_counts_each_instruction_once_and_no_copying():
    assert check.read_profile(PROFILE.format(event="Ir")) == (HIT, 45)
    assert check.read_profile(PROFILE.format(event="sysCount"))[1] == 2


@pytest.mark.parametrize("budget, status", [(99, 1), (100, 0), (105, 0), (106, 1)])
def test_a_budget_lies_at_most_five_percent_above_its_count(budget, status):
    assert verdict(100, budget) == status


def test_another_build_is_not_judged():
    assert verdict(200, 100, build="theirs") == check.SKIPPED


def test_every_call_has_a_budget_and_every_budget_a_call():
    assert check.faults({HIT: 1}, {})
    assert check.faults({}, {HIT: 1})


@pytest.mark.parametrize("count, budget", [(100, 100), (96, 100), (200, 204), (50, 51), (1.1, 1.1)])
def test_an_update_changes_only_what_does_not_fit(count, budget):
    assert check.updated({HIT: count}, {HIT: 100}) == {HIT: budget}


def test_the_file_reads_back_as_written():
    budgets = check.Budgets.parse(check.BUDGETS.read_text())
    assert check.Budgets.parse(str(budgets).replace("\n", "\r\n")) == budgets


def test_a_line_that_is_no_budget_is_named():
    with pytest.raises(ValueError, match="<<<<<<< HEAD"):
        check.Budgets.parse("build: ours\ninstructions  C  C++\n<<<<<<< HEAD\n")
