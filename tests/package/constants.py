#!/usr/bin/python3
"""Checks that bindgen gives every constant of the C headers, with its value.

It skips a macro that has a cast or calls another, such as UINT64_C, and takes one of 2^63 or more
for a negative number. Neither draws a warning.

usage: constants.py INCLUDE_DIRECTORY
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def output_of(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> int:
    include = Path(sys.argv[1])
    source = "".join(f"#include <{header.relative_to(include)}>\n"
                     for header in sorted(include.glob("bufmap/c/*.h")))
    clang = ("clang", "-std=c11", f"-I{include}", "-xc", "-")
    # By itself it takes the newest libclang, which a distribution's bindgen may be too old for.
    os.environ.setdefault("LIBCLANG_PATH",
                          str(Path(shutil.which("clang") or "").resolve().parents[1] / "lib"))
    with tempfile.NamedTemporaryFile("w", suffix=".h") as header:
        print(source, file=header, flush=True)
        rust = output_of("bindgen", "--no-rustfmt-bindings", header.name, "--", f"-I{include}")
    given = {name: int(value.replace(" ", "")) for name, value in
             re.findall(r"pub const (BUFMAP_\w+) ?:[^=]*= (-? ?\d+) ?;", rust)}

    macros = re.findall(r"^#define (BUFMAP_\w+) \S", output_of(*clang, "-E", "-dM", text=source),
                        re.MULTILINE)
    enumerators = re.findall(r"\b(BUFMAP_\w+) =", output_of(*clang, "-E", text=source))
    missing = sorted({*macros, *enumerators} - {"BUFMAP_API", *given})
    if missing or not given:
        print("bindgen leaves out:", *missing)
        return 1

    for name, value in given.items():
        literal = f"{value}UL" if value >= 1 << 63 else f"{value}L"
        source += (f"_Static_assert({name} == {literal} && ({name} > 0) == {int(value > 0)}, "
                   f'"bindgen makes {name} {value}");\n')
    if subprocess.run([*clang, "-fsyntax-only"], input=source, text=True, check=False).returncode:
        return 1
    print(f"bindgen gives all {len(given)} constants")
    return 0


if __name__ == "__main__":
    sys.exit(main())
