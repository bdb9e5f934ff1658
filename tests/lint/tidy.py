#!/usr/bin/python3
"""Runs clang-tidy over a build's compile commands, once for each translation unit.

Most come as unity files, since parsing the standard headers takes most of the time. Version 22 is
the first that does not also run every check on them.
"""

import argparse
import concurrent.futures
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

LIBRARY = Path("src").resolve()
# The analyzer is slow. The second check cannot see through a test's assertions, and the third flags
# any pointer to a pointer that becomes void*.
LIBRARY_ONLY = ("clang-analyzer-*", "bugprone-unchecked-optional-access",
                "bugprone-multi-level-implicit-pointer-conversion")
# Bounds the analyzer's search in each function.
QUICKER = "-Xclang -analyzer-config -Xclang max-nodes=20000".split()


def is_unity(unit: Path) -> bool:
    return unit.parent.name == "Unity"


def for_analyzer(command: dict[str, str]) -> dict[str, str]:
    """The analyzer follows a unity file into its sources only under the name that WebKit uses."""
    unit = Path(command["file"])
    if not is_unity(unit):
        return command
    renamed = shutil.copy(unit, unit.with_name(f"UnifiedSource-{unit.name}"))
    return {key: value.replace(str(unit), str(renamed)) for key, value in command.items()}


def sources_of(unit: Path) -> list[Path]:
    if not is_unity(unit):
        return [unit]
    return [Path(name) for name in re.findall(r'#include "(.*)"', unit.read_text())]


def tidy(database: Path, unit: Path) -> bool:
    left_out = ["-bugprone-suspicious-include"] if is_unity(unit) else []
    if not any(source.is_relative_to(LIBRARY) for source in sources_of(unit)):
        left_out += [f"-{check}" for check in LIBRARY_ONLY]
    command = ["clang-tidy-22", "--quiet", "--config-file=.clang-tidy", "-p", str(database),
               str(unit), f"--checks={','.join(left_out)}",
               *(f"--extra-arg={word}" for word in QUICKER)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build directory")
    parser.add_argument("paths", type=Path, nargs="+", help="check the sources under these")
    arguments = parser.parse_args()
    roots = [path.resolve() for path in arguments.paths]

    # The core is built twice, with its seam closed and open. The first command is the shipped one.
    commands: dict[Path, dict[str, str]] = {}
    seen: set[Path] = set()
    for command in json.loads((arguments.build / "compile_commands.json").read_text()):
        sources = set(sources_of(Path(command["file"]))) - seen
        if any(source.is_relative_to(root) for source in sources for root in roots):
            renamed = for_analyzer(command)
            commands[Path(renamed["file"])] = renamed
            seen |= sources
    database = arguments.build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(commands.values())))

    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    longest_first = sorted(commands, key=lambda unit: -len(sources_of(unit)))
    with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        passed = list(pool.map(lambda unit: tidy(database, unit), longest_first))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} units are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
