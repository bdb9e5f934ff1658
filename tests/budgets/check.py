#!/usr/bin/python3
"""Counts the instructions and system calls of each frequent call, and compares with budgets.txt."""

import argparse
import dataclasses
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

BUDGETS = Path(__file__).with_name("budgets.txt")
HEADER = "# The most that each call may cost. See docs/verification.md, under Budgets.\n"
UPDATE = "cmake --build build/release --target budgets"
SKIPPED = 77
APIS = ("C", "C++")
UNITS = {"Ir": "instructions", "sysCount": "system calls"}
MOST_SLACK = 1.05
NEW_SLACK = 1.02  # A small change either way then needs no new budget.
LEFT_OUT = {
    # The C library picks these by the processor's features, and some of their paths by addresses.
    "Ir": re.compile(r"_*(mem|str|bcmp)[a-z]*_\w*(sse|avx|evex|erms)"),
    # These enter the kernel only under valgrind, which hides the vDSO.
    "sysCount": re.compile(r"_*(clock_gettime|sched_getcpu)"),
}

Key = tuple[str, str, str]  # The unit, the call and the API.
Figures = dict[Key, float]


@dataclasses.dataclass
class Budgets:
    build: str
    figures: Figures

    @staticmethod
    def parse(text: str) -> "Budgets":
        budgets, unit = Budgets("", {}), ""
        for line in text.splitlines():
            name, *cells = re.split(r"\s{2,}", line.strip())
            if line.startswith("build:"):
                budgets.build = line.removeprefix("build:").strip()
            elif name in UNITS.values():
                unit = name
            elif name and not name.startswith("#"):
                if not unit or len(cells) != len(APIS):
                    raise ValueError(f"this is no call with a budget for each API: {line}")
                budgets.figures |= {(unit, name, a): float(c) for a, c in zip(APIS, cells)}
        if not budgets.build:
            raise ValueError("no line names the build")
        return budgets

    def __str__(self) -> str:
        cells = {key: f"{figure:g}" for key, figure in self.figures.items()}
        return f"{HEADER}build: {self.build}\n{table(cells, 6)}"


def table(cells: dict[Key, str], width: int) -> str:
    def row(name: str, values: list[str]) -> str:
        return f"{name:32}" + "".join(f"  {value:>{width}}" for value in values) + "\n"

    text = ""
    for unit in UNITS.values():
        text += "\n" + row(unit, list(APIS))
        for call in dict.fromkeys(key[1] for key in cells if key[0] == unit):
            text += row(call, [cells[unit, call, api] for api in APIS])
    return text


def read_profile(text: str) -> tuple[Key, float]:
    """Reads a dump that count.hpp asked for, as the mean for a call."""
    label = re.search(r"^desc: Trigger: Client Request: (.*)", text, re.MULTILINE)
    events = re.search(r"^events: (.*)", text, re.MULTILINE)
    if not label or not events:
        raise ValueError("callgrind's profile has no label or no events")
    event, call, api, calls = label[1].split(";")
    column = 1 + events[1].split().index(event)
    total, counts, previous = 0, True, ""
    for line in text.splitlines():
        if line.startswith("fn="):
            counts = not LEFT_OUT[event].match(line.removeprefix("fn="))
        # The line after `calls=` repeats the callee's cost, and zeros at a line's end are left out.
        elif line[:1].isdigit() and counts and not previous.startswith("calls="):
            total += sum(map(int, line.split()[column:column + 1]))
        previous = line
    return (UNITS[event], call, api), round(total / int(calls), 0 if event == "Ir" else 1)


def measure(valgrind: str, program: Path, profiles: Path | None) -> Figures:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # The heap has a lane for each CPU.
    with tempfile.TemporaryDirectory(prefix="bufmap-budgets-") as directory:
        subprocess.run([valgrind, "--quiet", "--tool=callgrind", "--instr-atstart=no",
                        "--collect-systime=yes", "--compress-strings=no", "--compress-pos=no",
                        "--dump-instr=yes", "--dump-line=no",
                        f"--callgrind-out-file={directory}/dump", program, directory],
                       check=True, env={"LD_BIND_NOW": "1"})
        counts = {}
        for dump in sorted(Path(directory).glob("dump.*"), key=lambda path: int(path.suffix[1:])):
            text = dump.read_text()
            key, count = read_profile(text)
            counts[key] = count
            if profiles:
                profiles.mkdir(exist_ok=True)
                (profiles / re.sub(r"[ ,]+", "-", " ".join(key[1:]))).write_text(text)
    return counts


def fault_of(count: float | None, budget: float | None) -> str | None:
    if count is None:
        return "it has a budget, but nothing counts it"
    if budget is None:
        return f"{count:g}, and no budget"
    if count > budget:
        return f"{count:g} is over its budget of {budget:g}"
    if budget > count * MOST_SLACK:
        return f"its budget of {budget:g} is more than 5% above {count:g}"
    return None


def faults(counts: Figures, budgets: Figures) -> list[str]:
    return [f"{key[1]} ({key[2]}, {key[0]}): {fault}" for key in counts | budgets
            if (fault := fault_of(counts.get(key), budgets.get(key)))]


def updated(counts: Figures, budgets: Figures) -> Figures:
    """Keeps each budget that still fits, so that a commit shows only what it changed."""
    return {key: max(count, int(count * NEW_SLACK)) if fault_of(count, budgets.get(key))
            else budgets[key] for key, count in counts.items()}


def judge(counts: Figures, budgets: Budgets, build: str) -> int:
    if build != budgets.build:
        print(f"Nothing is judged. The budgets are for\n  {budgets.build}\nand this is\n  {build}")
        return SKIPPED
    found = faults(counts, budgets.figures)
    for fault in found:
        print(f"budgets: {fault}")
    if found:
        print(f"If that is meant, run `{UPDATE}`. A rise needs its reason in the commit.")
    return 1 if found else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="budgeted_calls")
    parser.add_argument("--build", required=True, help="its architecture, compiler and flags")
    parser.add_argument("--valgrind", default="valgrind")
    parser.add_argument("--update", action="store_true", help="rewrite the budgets that do not fit")
    parser.add_argument("--profiles", type=Path, help="keep each call's profile in this directory")
    options = parser.parse_args()
    build = " ".join([*options.build.split(), *platform.libc_ver()])
    try:
        budgets = Budgets.parse(BUDGETS.read_text())
        counts = measure(options.valgrind, options.program, options.profiles)
    except (OSError, ValueError) as error:
        sys.exit(f"budgets: {error}")
    except subprocess.CalledProcessError as error:
        # Valgrind does not know every instruction that other flags allow.
        print(f"budgets: the calls ended with status {error.returncode} under valgrind")
        return 1 if options.update or build == budgets.build else SKIPPED

    print("Counts, with budgets in brackets:")
    print(table({key: f"{count:g} ({budgets.figures.get(key, 0):g})"
                 for key, count in counts.items()}, 12))
    if options.update:
        for fault in faults(counts, budgets.figures):
            print(f"rewritten: {fault}")
        BUDGETS.write_text(str(Budgets(build, updated(counts, budgets.figures))))
        return 0
    return judge(counts, budgets, build)


if __name__ == "__main__":
    sys.exit(main())
