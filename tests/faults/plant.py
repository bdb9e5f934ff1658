#!/usr/bin/python3
"""Plants faults in a copy of the source, one at a time, and checks that a test catches each.

A fault is a [[fault]] table in a .toml file beside this script. It replaces the one occurrence of
`find` in `file` with `replace`; the program `target` must then fail the GoogleTest filter `test`.
With `release = true`, `target` is built as the release preset builds it, and `test` is CTest's.
"""

import argparse
import dataclasses
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COPY = ROOT / "build/faults/source"
BUILD = ROOT / "build/faults/build"
RELEASE_BUILD = ROOT / "build/faults/release"
COPIED = ("CMakeLists.txt", "CMakePresets.json", "LICENSE", "README.md", "bench", "cmake", "docs",
          "include", "src", "tests")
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
    quick: bool = False
    release: bool = False

    def __str__(self) -> str:
        return f"{self.component}: {self.name}"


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


def copy_source() -> None:
    """Writes only the files that differ, so that the next build is incremental."""
    wanted = {path.relative_to(ROOT) for top in COPIED
              for path in (ROOT / top, *(ROOT / top).glob("**/*")) if path.is_file()}
    for path in list(COPY.glob("**/*")):
        if path.is_file() and path.relative_to(COPY) not in wanted:
            path.unlink()
    for name in wanted:
        content = (ROOT / name).read_bytes()
        if not (COPY / name).exists() or (COPY / name).read_bytes() != content:
            (COPY / name).parent.mkdir(parents=True, exist_ok=True)
            (COPY / name).write_bytes(content)


def cmake(*arguments: str | Path) -> bool:
    done = subprocess.run(["cmake", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, check=False)
    if done.returncode != 0:
        print(done.stdout, flush=True)
    return done.returncode == 0


def configure(targets: set[str]) -> bool:
    bench = "ON" if "coherence_test" in targets else "OFF"  # Its model is a benchmark's.
    return cmake("-S", COPY, "-B", BUILD, "-G", "Ninja", "-DBUFMAP_BUILD_TESTS=ON",
                 f"-DBUFMAP_BUILD_BENCH={bench}", f"-DBUFMAP_BUILD_NUMA={bench}",
                 "-DCMAKE_C_COMPILER=clang", "-DCMAKE_CXX_COMPILER=clang++",
                 "-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_CXX_FLAGS_DEBUG=-w",
                 "-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0",
                 f"-DCMAKE_RUNTIME_OUTPUT_DIRECTORY={BUILD / 'bin'}")


def configure_release() -> bool:
    return cmake("-S", COPY, "-B", RELEASE_BUILD, "--preset", "release", "-DBUFMAP_BUILD_BENCH=OFF")


def build(*faults: Fault) -> bool:
    return all(cmake("--build", RELEASE_BUILD if release else BUILD, "--target",
                     *{fault.target for fault in faults if fault.release == release})
               for release in {fault.release for fault in faults})


def run_test(fault: Fault, seconds: float) -> str | None:
    """Returns how the test failed, or None if it passed."""
    if fault.release:
        return run_ctest(fault.test, seconds)
    return run_gtest(fault.target, fault.test, seconds)


def run_ctest(test: str, seconds: float) -> str | None:
    done = subprocess.run(["ctest", "--test-dir", RELEASE_BUILD, "--output-on-failure", "--timeout",
                           str(seconds), "--no-tests=error", "-R", test],
                          capture_output=True, text=True, check=False)
    cause = re.search(r"^budgets: (.*)", done.stdout, re.MULTILINE)
    return None if done.returncode == 0 else f"{test} ({cause[1]})" if cause else test


def run_gtest(target: str, test: str, seconds: float) -> str | None:
    command = [str(BUILD / "bin" / target), f"--gtest_filter={test}", "--gtest_fail_fast"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                          errors="replace", cwd=BUILD, process_group=0) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return f"{test} hangs"
    started = re.findall(r"^\[ RUN +\] (\S+)", output, re.MULTILINE)
    if not started or (process.returncode == 0 and "[       OK ]" not in output):
        sys.exit(f"{target} ran no test that matches {test}:\n{output}")
    if process.returncode == 0:
        return None
    cause = (re.search(r"The model checker found: (?!a crash)(.*)", output)
             or re.search(r"^bufmap: (.*)", output, re.MULTILINE))
    return f"{started[-1]} ({cause[1]})" if cause else str(started[-1])


def is_caught(fault: Fault, sound_seconds: float) -> bool:
    start = time.monotonic()
    original = (COPY / fault.file).read_text()
    try:
        (COPY / fault.file).write_text(original.replace(fault.find, fault.replace))
        if not build(fault):
            print(f"BROKEN  {fault}: it does not compile", flush=True)
            return False
        # A busy machine must not pass for a hang.
        failure = run_test(fault, 60 + 10 * sound_seconds)
    finally:
        (COPY / fault.file).write_text(original)
    verdict = f"caught  {fault}: {failure}" if failure else f"MISSED  {fault}: {fault.test} passes"
    print(f"{verdict} [{time.monotonic() - start:.0f} s]", flush=True)
    return failure is not None


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev test faults", description=__doc__)
    parser.add_argument("--all", action="store_true", help="every fault, not only the quick set")
    parser.add_argument("--list", action="store_true", help="name the faults and plant none")
    parser.add_argument("words", nargs="*", metavar="WORD",
                        help="the faults whose component or name contains one of these")
    options = parser.parse_args()

    known = read_faults()
    if options.words:
        faults = known = [f for f in known if any(word in str(f) for word in options.words)]
    else:
        faults = [f for f in known if options.all or f.quick]
    if not faults:
        parser.error("no fault matches")
    if sum(map(is_stale, known)):
        return 1
    if options.list:
        print(*faults, sep="\n")
        return 0

    print(f"Building and testing the unchanged source, then {len(faults)} faults", flush=True)
    copy_source()
    if any(fault.release for fault in faults) and not configure_release():
        return 1
    if not configure({fault.target for fault in faults}) or not build(*faults):
        return 1
    seconds = {}
    for (target, test), fault in sorted({(f.target, f.test): f for f in faults}.items()):
        start = time.monotonic()
        if failure := run_test(fault, SOUND_SECONDS):
            sys.exit(f"with no fault planted, {target} fails: {failure}")
        seconds[target, test] = time.monotonic() - start

    # Faults in one file go together, since restoring a file costs a rebuild too.
    caught = sum(is_caught(fault, seconds[fault.target, fault.test])
                 for fault in sorted(faults, key=lambda fault: (fault.component, fault.file)))
    print(f"{caught} of {len(faults)} planted faults were caught")
    return 0 if caught == len(faults) else 1


if __name__ == "__main__":
    sys.exit(main())
