#!/usr/bin/python3
"""Checks the manual: its snippets compile, its links work once installed, its paths exist, and
its table of status codes has each one.

A page's C blocks, and likewise its C++ blocks, are pasted into one function, each nested in the one
before. The public and the common standard headers are included, and C++ uses namespace bufmap.
These comments may stand before a block:

  <!-- given: Segment segment; bool committed(Xid); -->   declares what the block takes for granted
  <!-- file scope -->                                     puts the block outside the function
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

STANDARD_HEADERS = {
    "c": "assert.h errno.h inttypes.h stdbool.h stdio.h stdlib.h string.h".split(),
    "cpp": "algorithm array cassert chrono cstdio cstdlib cstring mutex optional shared_mutex span "
           "string thread vector".split(),
}
POSIX_HEADERS = "fcntl.h signal.h sys/mman.h sys/wait.h unistd.h".split()
COMPILERS = {
    "c": ("clang", "-x", "c", "-std=gnu11"),
    "cpp": ("clang", "-x", "c++", "-std=c++20", "-Wold-style-cast"),
}
# A snippet may return anything, and need not use what it declares.
WARNINGS = ("-Wall", "-Wconversion", "-Werror", "-Wno-return-type", "-Wno-unused",
            "-Wunused-result", "-Wno-uninitialized", "-Wno-undefined-internal",
            "-ferror-limit=0", "-fno-caret-diagnostics")
STATUS_CODES = "include/bufmap/c/status.h"
STATUS_PAGE = "docs/status.md"
BLOCK = re.compile(r"^ *```(\S*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
INCLUDE = re.compile(r"^ *#include .*", re.MULTILINE)


def line_of(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def as_given(declarations: str) -> str:
    """Makes each bare declaration extern, so that it needs no initialiser."""
    parts = re.findall(r"(?:[^;{]|\{[^}]*\})+;", declarations)
    is_whole = re.compile(r"[={]|^\s*(extern|using|typedef)\b").search
    return " ".join(part if is_whole(part) else f"extern {part}" for part in parts)


def program(page: Path, language: str) -> tuple[list[str], str]:
    """The #include lines of a page's blocks in one language, and the rest as one source."""
    text = page.read_text(encoding="utf-8")
    includes: list[str] = []
    outside: list[str] = []
    inside: list[str] = []
    prose_start = 0
    for block in BLOCK.finditer(text):
        prose, prose_start = text[prose_start:block.start()], block.end()
        if block[1].replace("++", "pp") != language:
            continue
        includes += INCLUDE.findall(block[2])
        given = as_given(" ".join(re.findall(r"<!-- given:(.*?)-->", prose, re.DOTALL)))
        code = (f'#line {line_of(text, block.start())} "{page}"\n{" ".join(given.split())}\n'
                + INCLUDE.sub("", block[2]))
        (outside if "<!-- file scope -->" in prose else inside).append(code)
    nested = "".join(f"{{\n{code}" for code in inside) + "}" * len(inside)
    return includes, "".join(outside) + (f"void snippets(void) {nested}\n" if inside else "")


def snippet_problems(root: Path, pages: list[Path]) -> Iterator[str]:
    include = root / "include"
    for language, compiler in COMPILERS.items():
        programs = [each for each in (program(page, language) for page in pages) if each[1]]
        if language == "cpp" and programs:  # The headers take seconds, so the pages share one run.
            programs = [([line for lines, _ in programs for line in lines],
                         "".join(f"namespace page{n} {{ using namespace bufmap;\n{code}}}\n"
                                 for n, (_, code) in enumerate(programs)))]
        public = [header.relative_to(include) for header in sorted(include.rglob("*.h*"))
                  if "detail" not in header.relative_to(include).parts
                  and (language == "cpp" or header.suffix == ".h")]
        prelude = [f"#include <{header}>"
                   for header in (*public, *STANDARD_HEADERS[language], *POSIX_HEADERS)]
        for includes, code in programs:
            done = subprocess.run(
                [*compiler, "-fsyntax-only", *WARNINGS, f"-I{include}", f"-I{root / 'bench'}", "-"],
                input="\n".join([*prelude, *includes, code]), capture_output=True, text=True,
                check=False)
            if done.returncode != 0:
                yield done.stderr


def prose_of(page: Path) -> str:
    """The page with its blocks blanked, line for line."""
    return BLOCK.sub(lambda block: "\n" * block[0].count("\n"), page.read_text(encoding="utf-8"))


def anchors(page: Path) -> set[str]:
    return {re.sub(r"[^\w -]", "", re.sub(r"\]\(.*?\)", "", title)).lower().replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)}


def link_problems(page: Path) -> Iterator[str]:
    """A page may link only within its own directory, since nothing else is installed beside it."""
    text = prose_of(page)
    for link in re.finditer(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]*))?\)", text):
        target = (page.parent / (link[1] or page.name)).resolve()
        where = f"{page}:{line_of(text, link.start())}: {link[0][1:]}"
        if not target.is_relative_to(page.parent.resolve()):
            yield f"{where} is not installed with the page: give its path as `code` instead"
        elif not target.exists():
            yield f"{where} leads to no file"
        elif link[2] and link[2] not in anchors(target):
            yield f"{where} leads to no heading"


def path_problems(root: Path, page: Path) -> Iterator[str]:
    text = prose_of(page)
    for path in re.finditer(r"`((?:include|src|bench|tests|cmake|docs)/[\w./*-]*[\w*])/?`", text):
        if not any(root.glob(path[1])):
            yield f"{page}:{line_of(text, path.start())}: there is no {path[1]}"


def status_problems(root: Path) -> Iterator[str]:
    codes = set(re.findall(r"X\([A-Z_]+, (\w+), -", (root / STATUS_CODES).read_text()))
    cells = re.findall(r"^\| (`.*?) \|", (root / STATUS_PAGE).read_text(), re.MULTILINE)
    listed = set(re.findall(r"`(\w+)`", " ".join(cells)))
    yield from (f"{STATUS_PAGE}: {name} has no row" for name in sorted(codes - listed))
    yield from (f"{STATUS_PAGE}: {name} is no status" for name in sorted(listed - codes))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", type=Path, nargs="*", help="by default, README.md and docs/*.md")
    parser.add_argument("--links", action="store_true", help="check only links, as when installed")
    options = parser.parse_args()
    root = Path(__file__).resolve().parents[2]
    pages = options.pages or [root / "README.md", *sorted(root.glob("docs/*.md"))]

    found = [problem for page in pages for problem in link_problems(page)]
    if not options.links:
        found += [problem for page in pages for problem in path_problems(root, page)]
        found += snippet_problems(root, pages)
        found += status_problems(root)
    print("\n".join(found) or f"manual: {len(pages)} pages pass")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
