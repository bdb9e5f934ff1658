#!/usr/bin/env python3
"""Puts bufmap into a PostgreSQL source tree, or takes it out again.

In 15 to 19 it replaces the buffer table, and takes the partition lock off the hit path. It only
adds lines, it replaces an earlier patch of bufmap's, and it changes nothing unless the whole tree
fits. The patched tree finds bufmap through pkg-config.
"""

import argparse
import hashlib
import json
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Optional  # RHEL 9 has Python 3.9, which lacks `str | None`.

HERE = Path(__file__).resolve().parent
BACKEND = Path("src/backend")
BUFFER = BACKEND / "storage/buffer"
TABLE_SOURCE, PIN_SOURCE = "bufmap_table.c", "bufmap_pin.h"
MAJORS = range(15, 20)
MESON_MAJORS = range(16, 20)
SHIPPED_REVIEWS, REVIEW_FORMAT = HERE / "reviewed.json", 1

# These names are those of 17 and 18. table_functions and reviewed_functions adjust them.
TABLE_FUNCTIONS = {"BufTableShmemSize", "InitBufTable", "BufTableHashCode", "BufTableLookup",
                   "BufTableInsert", "BufTableDelete"}
# bufmap_pin.h relies on what these functions do, so their code must match a reviewed version. The
# files that bufmap 0.1 printed have only the first list.
FIRST_REVIEWED_FUNCTIONS = (
    "BufferAlloc", "InvalidateBuffer", "InvalidateVictimBuffer", "PinBuffer", "UnpinBufferNoOwner",
    "ForgetPrivateRefCountEntry", "WaitBufHdrUnlocked")
REVIEWED_FUNCTIONS = (*FIRST_REVIEWED_FUNCTIONS, "ExtendBufferedRelShared",
                      "NewPrivateRefCountEntry", "GetPrivateRefCountEntry")
# No other code may map, unmap or tag a buffer. The last of these sets a tag that is no buffer's.
MAPPING_FUNCTIONS = {"BufferAlloc", "ExtendBufferedRelShared", "InvalidateBuffer",
                     "InvalidateVictimBuffer", "ScheduleBufferTagForWriteback"}
MAPPING_CALL = re.compile(r"\b(BufTableInsert|BufTableDelete|ClearBufferTag|CLEAR_BUFFERTAG)\s*\(|"
                          r"(->|\.)\s*tag\s*=[^=]")
TAG_BUILT = re.compile(r"^\t(InitBufferTag\(&|INIT_BUFFERTAG\()newTag\b[^;]*;[^\n]*\n", re.M)

BEGIN, END = "bufmap: begin", "bufmap: end"
ADDED_BLOCK = re.compile(rf"^[^\n]*{BEGIN}.*?{END}[^\n]*\n", re.M | re.S)
HIT_PATH = """\
\t{
\t\tBufferDesc *cached = BufmapPinCachedPage(&newTag, strategy);

\t\t*foundPtr = cached != NULL;
\t\tif (cached != NULL)
\t\t\treturn cached;
\t}
"""

COMMENT_OR_LITERAL = re.compile(
    r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.S)
# PostgreSQL's style puts a definition's name and outer braces in the first column.
DEFINITION = re.compile(r"^(\w+)\([^;{}]*\)\s*^\{.*?^\}[^\n]*\n", re.M | re.S)

Changes = dict[Path, Optional[str]]  # New text by path in the tree. None removes the file.


class Misfit(Exception):
    """The tree cannot be patched."""


@dataclass(frozen=True)
class Function:
    """A C function definition, with comments and literals blanked."""

    start: int
    code: str

    @property
    def end(self) -> int:
        return self.start + len(self.code)

    @property
    def checksum(self) -> str:
        tokens = re.findall(r"\w+|\S", self.code)
        return hashlib.sha256(" ".join(tokens).encode()).hexdigest()


def blanked(source: str) -> str:
    return COMMENT_OR_LITERAL.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), source)


def functions_in(source: str) -> dict[str, Function]:
    return {match[1]: Function(match.start(), match[0])
            for match in DEFINITION.finditer(blanked(source))}


def read(path: Path) -> str:
    # Latin-1 maps every byte to itself, so what is not ours is written back unchanged.
    return path.read_bytes().decode("latin-1")


def major_version(tree: Path) -> int:
    if not (tree / "configure.ac").is_file():
        raise Misfit(f"{tree} is not the top of a PostgreSQL source tree: it has no configure.ac")
    match = re.search(r"^AC_INIT\W+PostgreSQL\W+(\d+)", read(tree / "configure.ac"), re.M)
    if not match:
        raise Misfit("configure.ac names no PostgreSQL version")
    if int(match[1]) not in MAJORS:
        raise Misfit(f"this is PostgreSQL {match[1]}, and bufmap supports 15 to 19")
    return int(match[1])


def table_functions(major: int) -> set[str]:
    if major >= 19:
        return TABLE_FUNCTIONS - {"BufTableShmemSize", "InitBufTable"} | {"BufTableShmemRequest"}
    return TABLE_FUNCTIONS


def reviewed_functions(major: int) -> list[str]:
    names = list(REVIEWED_FUNCTIONS)
    if major < 16:  # BufferAlloc itself renames victims, and serves extensions.
        names.remove("InvalidateVictimBuffer")
        names.remove("ExtendBufferedRelShared")
    if major < 17:
        names[names.index("UnpinBufferNoOwner")] = "UnpinBuffer"
    if major >= 19:
        names += ["TrackNewBufferPin", "GetPrivateRefCountEntrySlow"]
    return names


def c_block(lines: str) -> str:
    return f"/* {BEGIN} */\n{lines}/* {END} */\n"


def build_lines(major: int) -> dict[Path, str]:
    """What is appended to each build file."""
    lines = {
        BUFFER / "Makefile": "override CPPFLAGS += $(shell pkg-config --cflags bufmap)\n",
        BACKEND / "Makefile": "LIBS += $(shell pkg-config --libs bufmap)\n",
    }
    if major in MESON_MAJORS:
        lines[BUFFER / "meson.build"] = "backend_build_deps += dependency('bufmap')\n"
    return lines


def patch_buf_table(source: str, major: int) -> str:
    if differing := sorted(set(functions_in(source)) ^ table_functions(major)):
        raise Misfit("buf_table.c does not define exactly the functions that bufmap replaces; "
                     f"it differs in {', '.join(differing)}")
    return c_block(f'#include "{TABLE_SOURCE}"\n#if 0\n') + source + c_block("#endif\n")


def checksums(functions: dict[str, Function], major: int) -> dict[str, str]:
    if missing := [name for name in reviewed_functions(major) if name not in functions]:
        raise Misfit(f"bufmgr.c does not define {', '.join(missing)}")
    return {name: functions[name].checksum for name in reviewed_functions(major)}


def load_reviews(path: Path, major: int) -> list[dict[str, str]]:
    """Leaves out those that are named for another major version."""
    other = re.compile(rf"PostgreSQL (?!{major}(?!\d))\d")
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != REVIEW_FORMAT:
            raise Misfit(f"{path} has format {document['format']!r}, not {REVIEW_FORMAT}")
        return [dict(review) for name, review in document["reviewed"].items()
                if not other.match(name)]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Misfit(f"{path} is not a file that --checksums printed "
                     f"({type(error).__name__}: {error})") from error


def unreviewed(functions: dict[str, Function], reviews: list[dict[str, str]],
               major: int) -> list[str]:
    first = {name: functions[name].checksum if name in functions else None
             for name in FIRST_REVIEWED_FUNCTIONS}
    if first in reviews:  # A user has vouched for this tree with bufmap 0.1.
        return []
    return [name for name, checksum in checksums(functions, major).items()
            if all(review.get(name) != checksum for review in reviews)]


def mapping_places(source: str, functions: dict[str, Function]) -> set[str]:
    """The functions that change a mapping or a tag, or the lines where no function was found."""
    places = set()
    for at in (match.start() for match in MAPPING_CALL.finditer(blanked(source))):
        owners = [name for name in functions if functions[name].start <= at < functions[name].end]
        places.update(owners or [f"line {len(source[:at + 1].splitlines())}"])
    return places


def patch_bufmgr(source: str, reviews: list[dict[str, str]], major: int) -> str:
    functions = functions_in(source)
    if changed := unreviewed(functions, reviews, major):
        raise Misfit(f"bufmgr.c has unreviewed code in {', '.join(changed)}. For the unlocked pin, "
                     "check it against docs/postgres.md, then see --checksums and --reviewed")
    if strangers := sorted(mapping_places(source, functions) - MAPPING_FUNCTIONS):
        raise Misfit(f"bufmgr.c changes mappings in {', '.join(strangers)}, which the unlocked "
                     "pin does not allow for")

    # The header goes after the previous definition, and the hit path after the tag is built.
    alloc = functions["BufferAlloc"]
    earlier = [function.end for function in functions.values() if function.end <= alloc.start]
    tagged = list(TAG_BUILT.finditer(alloc.code))
    if not earlier or len(tagged) != 1:
        raise Misfit("bufmgr.c has no single place in BufferAlloc for the hit path")
    header_at, hit_at = max(earlier), alloc.start + tagged[0].end()
    return (source[:header_at] + c_block(f'#include "{PIN_SOURCE}"\n') +
            source[header_at:hit_at] + c_block(HIT_PATH) + source[hit_at:])


def without_patch(path: Path) -> str:
    """The file's text, less the lines that any version of this program has added."""
    text = read(path)
    if re.findall(f"{BEGIN}|{END}", text) != [BEGIN, END] * text.count(BEGIN):
        raise Misfit(f"the '{BEGIN}' and '{END}' lines of {path} do not pair up")
    return ADDED_BLOCK.sub("", text)


def read_unpatched(path: Path) -> str:
    text = without_patch(path)
    if "\r\n" in text or not text.endswith("\n"):
        raise Misfit(f"{path} does not end each line with a plain newline")
    return text


def plan_removal(tree: Path) -> Changes:
    """What takes out the patch that the tree has, if it has one."""
    changes: Changes = {}
    for path in [*build_lines(major_version(tree)), BUFFER / "buf_table.c", BUFFER / "bufmgr.c"]:
        if (text := without_patch(tree / path)) != read(tree / path):
            changes[path] = text
    for includer, name in (("buf_table.c", TABLE_SOURCE), ("bufmgr.c", PIN_SOURCE)):
        if BUFFER / includer in changes and (tree / BUFFER / name).exists():
            changes[BUFFER / name] = None
    return changes


def plan_patch(tree: Path, reviewed: Path, table_only: bool = False) -> Changes:
    """Lists even the files whose text stays the same, so that make compiles what they include."""
    major = major_version(tree)
    changes = plan_removal(tree)
    for path, lines in build_lines(major).items():
        changes[path] = f"{read_unpatched(tree / path)}# {BEGIN}\n{lines}# {END}\n"
    source = read_unpatched(tree / BUFFER / "buf_table.c")
    changes[BUFFER / "buf_table.c"] = patch_buf_table(source, major)
    added = [TABLE_SOURCE]
    if not table_only:
        source = read_unpatched(tree / BUFFER / "bufmgr.c")
        reviews = load_reviews(SHIPPED_REVIEWS, major) + load_reviews(reviewed, major)
        try:
            changes[BUFFER / "bufmgr.c"] = patch_bufmgr(source, reviews, major)
        except Misfit as error:
            raise Misfit(f"{error}. The table alone is safe without that: "
                         "add --table-only") from error
        added.append(PIN_SOURCE)
    for name in added:
        if BUFFER / name not in changes and (tree / BUFFER / name).exists():
            raise Misfit(f"{BUFFER / name} exists already; --revert would remove it")
        changes[BUFFER / name] = read(HERE / name)
    return changes


def plan_revert(tree: Path) -> Changes:
    changes = plan_removal(tree)
    for name in (TABLE_SOURCE, PIN_SOURCE):  # `git checkout` leaves these behind.
        if (tree / BUFFER / name).exists():
            changes[BUFFER / name] = None
    if not changes:
        raise Misfit("the tree is not patched")
    return changes


def commit(tree: Path, changes: Changes) -> None:
    """Writes every new file aside, then swaps them in. A failed swap undoes the earlier ones."""
    with tempfile.TemporaryDirectory(dir=tree, prefix=".bufmap-") as staging:
        moves = []
        for number, (path, text) in enumerate(changes.items()):
            target, new = tree / path, Path(staging, f"{number}.new")
            if target.exists():
                moves.append((target, Path(staging, f"{number}.old")))
            if text is not None:
                new.write_bytes(text.encode("latin-1"))
                if target.exists():
                    shutil.copymode(target, new)
                moves.append((new, target))
        done = []
        try:
            for origin, destination in moves:
                origin.rename(destination)
                done.append((origin, destination))
        except BaseException:
            for origin, destination in reversed(done):
                destination.rename(origin)
            raise


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="the top of a PostgreSQL source tree")
    parser.add_argument("--dry-run", action="store_true", help="check, and change nothing")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--revert", action="store_true", help="remove the patch")
    action.add_argument("--checksums", action="store_true",
                        help="print the tree's checksums, as a file for --reviewed")
    action.add_argument("--reviewed", type=Path, default=SHIPPED_REVIEWS, metavar="FILE",
                        help="checksums of code that you have checked for the unlocked pin")
    action.add_argument("--table-only", action="store_true",
                        help="replace the table and leave bufmgr.c alone, which needs no review")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    tree = arguments.tree
    try:
        if arguments.checksums:
            major = major_version(tree)
            review = checksums(functions_in(without_patch(tree / BUFFER / "bufmgr.c")), major)
            reviews = {f"PostgreSQL {major}": review}
            print(json.dumps({"format": REVIEW_FORMAT, "reviewed": reviews}, indent=2))
            return
        if arguments.revert:
            changes = plan_revert(tree)
        else:
            changes = plan_patch(tree, arguments.reviewed, arguments.table_only)
        if not arguments.dry_run:
            commit(tree, changes)
    except (Misfit, OSError) as error:
        sys.exit(f"patch.py: {error}. Nothing was changed.")
    for path in changes:
        print("would change" if arguments.dry_run else "changed", path)


if __name__ == "__main__":
    main()
