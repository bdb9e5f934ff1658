#!/usr/bin/python3
"""Plants faults, each in a program of its own, and checks that a test catches each.

A fault is a [[fault]] table in a .toml file beside this script, whose name is its component's. It
replaces the one occurrence of `find` in `file` with `replace`; the program `target` must then fail
the GoogleTest filter `test`. With `release = true`, `target` is built as the release preset builds
it, and `test` is CTest's.

By default the commit's hash chooses one fault of each component.
"""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import functools
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from builds import ROOT, Build, BuildError, run

SOUND_SECONDS = 600  # The most that a test may take with no fault planted.


@dataclasses.dataclass(frozen=True)
class Fault:
    component: str
    name: str
    file: str
    find: str
    replace: str
    target: str
    test: str
    release: bool = False

    def __str__(self) -> str:
        return f"{self.component}: {self.name}"

    @property
    def preset(self) -> str:
        return "release" if self.release else "faults"


@dataclasses.dataclass(frozen=True)
class Outcome:
    failed: str | None  # The test that failed or hung.
    output: str
    seconds: float
    hung: bool


def read_faults() -> list[Fault]:
    faults = []
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        try:
            faults += [Fault(path.stem, **f) for f in tomllib.loads(path.read_text())["fault"]]
        except (KeyError, TypeError, tomllib.TOMLDecodeError) as error:
            sys.exit(f"{path}: {error!r}")
    return faults


def is_stale(fault: Fault) -> bool:
    path = ROOT / fault.file
    count = path.read_text().count(fault.find) if path.is_file() else 0
    if count != 1:
        print(f"STALE   {fault}: its pattern occurs {count} times in {fault.file}", flush=True)
    return count != 1


def one_of_each(faults: list[Fault], seed: str) -> list[Fault]:
    return [random.Random(seed + component).choice([f for f in faults if f.component == component])
            for component in sorted({fault.component for fault in faults})]


def commit() -> str:
    """Outside a repository it is empty, which is a seed too."""
    return subprocess.run("git rev-parse --verify --quiet HEAD", shell=True, cwd=ROOT,
                          capture_output=True, text=True, check=False).stdout.strip()


@dataclasses.dataclass(frozen=True)
class Runner:
    """Runs the tests of one target, in its sound program or in a faulty one."""

    build: Build
    target: str
    through_ctest: bool

    def command(self, program: Path, test: str) -> list[str]:
        if not self.through_ctest:
            return [str(program), f"--gtest_filter={test}", "--gtest_fail_fast"]
        listed = run("ctest", "--show-only=json-v1", "-R", test, cwd=self.build.directory)
        (found,) = json.loads(listed)["tests"]
        sound = str(self.build.programs[self.target].path)
        return [str(program) if word == sound else word for word in found["command"]]

    def run(self, program: Path, test: str, seconds: float) -> Outcome:
        command, start = self.command(program, test), time.monotonic()
        # A pipe would stay open for as long as any child that a failed test has left.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.build.directory,
                                       process_group=0)
            try:
                status = process.wait(seconds)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            log.seek(0)
            output = log.read()
        if not self.through_ctest:
            started = re.findall(r"^\[ RUN +\] (\S+)", output, re.MULTILINE)
            if not started or (status == 0 and "[       OK ]" not in output):
                raise BuildError(f"{self.target} ran no test that matches {test}:\n{output}")
            # After a failure, GoogleTest starts each of the remaining tests only to skip it.
            skipped = re.findall(r"^\[  SKIPPED \] (\S+) \(", output, re.MULTILINE)
            test = next((name for name in reversed(started) if name not in skipped), test)
        return Outcome(None if status == 0 else test, output, time.monotonic() - start,
                       status is None)

    @functools.cache
    def sound_seconds(self, test: str) -> float:
        outcome = self.run(self.build.programs[self.target].path, test, SOUND_SECONDS)
        if outcome.failed:
            raise BuildError(f"with no fault planted, {outcome.failed} fails:\n{outcome.output}")
        return outcome.seconds

    def failure(self, program: Path, test: str) -> str | None:
        """Says how a faulty program fails a test that the sound one passes, if it does."""
        limit = 20.0
        outcome = self.run(program, test, limit)
        if outcome.hung:  # Neither a long test nor a busy machine may pass for a hang.
            patience = 10 * self.sound_seconds(test)
            if patience > limit:
                outcome = self.run(program, test, patience)
        if not outcome.failed:
            return None
        if outcome.hung:
            return f"{outcome.failed} hangs"
        self.sound_seconds(outcome.failed)
        cause = (re.search(r"The model checker found: (?!a crash)(.*)", outcome.output)
                 or re.search(r"^(?:bufmap|budgets): (.*)", outcome.output, re.MULTILINE))
        return f"{outcome.failed} ({cause[1]})" if cause else outcome.failed


def is_caught(fault: Fault, build: Build) -> bool:
    start, failure = time.monotonic(), None
    text = (ROOT / fault.file).read_text().replace(fault.find, fault.replace)
    try:
        with tempfile.TemporaryDirectory(prefix="fault-", dir=build.directory) as scratch:
            program = build.build_changed(fault.target, fault.file, text, Path(scratch))
            failure = Runner(build, fault.target, fault.release).failure(program, fault.test)
        verdict = (f"caught  {fault}: {failure}" if failure
                   else f"MISSED  {fault}: {fault.test} passes")
    except BuildError as error:
        verdict = f"BROKEN  {fault}: {error}"
    print(f"{verdict} [{time.monotonic() - start:.0f} s]\n", end="", flush=True)
    return failure is not None


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev test faults", description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--all", action="store_true", help="plant every fault")
    parser.add_argument("--seed", default=commit(), help="choose by this, in place of the hash")
    parser.add_argument("--list", action="store_true", help="name the faults and plant none")
    parser.add_argument("words", nargs="*", metavar="WORD",
                        help="the faults whose component or name contains one of these")
    options = parser.parse_args()

    faults = read_faults()
    if options.words:
        faults = [f for f in faults if any(word in str(f) for word in options.words)]
    if not faults:
        parser.error("no fault matches")
    if sum(map(is_stale, faults)):
        return 1
    if not options.words and not options.all:
        print(f"All {len(faults)} faults fit the source. Choosing by --seed={options.seed}")
        faults = one_of_each(faults, options.seed)
    if options.list:
        print(*faults, sep="\n")
        return 0

    print(f"Building the sound programs, then {len(faults)} faulty ones", flush=True)
    try:
        builds = {preset: Build(preset, {f.target for f in faults if f.preset == preset})
                  for preset in {fault.preset for fault in faults}}
    except BuildError as error:
        sys.exit(str(error))
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        caught = sum(pool.map(lambda fault: is_caught(fault, builds[fault.preset]), faults))
    print(f"{caught} of {len(faults)} planted faults were caught")
    return 0 if caught == len(faults) else 1


if __name__ == "__main__":
    sys.exit(main())
