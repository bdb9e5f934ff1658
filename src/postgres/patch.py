#!/usr/bin/env python3
"""Puts bufmap into a PostgreSQL source tree, or takes it out again.

In 15 to 19 it replaces the buffer table, takes the partition lock off hits, and moves the clock
hand in runs. From 16 on, misses lose that lock too. It only adds lines, it replaces an earlier
patch of bufmap's, and it changes nothing unless the whole tree fits. The patched tree finds bufmap
through pkg-config.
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
BUF_TABLE, BUFMGR, FREELIST = (BUFFER / name for name in ("buf_table.c", "bufmgr.c", "freelist.c"))
# The files that are copied into the tree, by the file whose patch needs them.
SOURCES = {BUF_TABLE: ["bufmap_table.c"],
           BUFMGR: ["bufmap_pin.h", "bufmap_guess.h", "bufmap_prefetch.h", "bufmap_miss.h"],
           FREELIST: ["bufmap_clock.h"]}
MAJORS = range(15, 20)
MESON_MAJORS = range(16, 20)
SHIPPED_REVIEWS, REVIEW_FORMAT = HERE / "reviewed.json", 1

# These names are those of 17 and 18. table_functions and reviewed_functions adjust them.
TABLE_FUNCTIONS = {"BufTableShmemSize", "InitBufTable", "BufTableHashCode", "BufTableLookup",
                   "BufTableInsert", "BufTableDelete"}
# The patch edits these functions or relies on what they do, so their code must match a review.
REVIEWED_FUNCTIONS = {
    BUFMGR: ("BufferAlloc", "InvalidateBuffer", "InvalidateVictimBuffer", "PinBuffer",
             "UnpinBufferNoOwner", "ForgetPrivateRefCountEntry", "WaitBufHdrUnlocked",
             "ExtendBufferedRelShared", "NewPrivateRefCountEntry", "GetPrivateRefCountEntry",
             "GetVictimBuffer", "LockBufHdr", "PrefetchSharedBuffer", "FindAndDropRelationBuffers"),
    FREELIST: ("ClockSweepTick", "StrategyGetBuffer", "StrategySyncStart"),
}
# From 16 on, these take no partition lock.
UNLOCKED_FUNCTIONS = ("BufferAlloc", "ExtendBufferedRelShared", "InvalidateVictimBuffer",
                      "PrefetchSharedBuffer", "FindAndDropRelationBuffers")
# No other code may use the table or tag a buffer. The last of these sets a tag that is no buffer's.
MAPPING_FUNCTIONS = {*UNLOCKED_FUNCTIONS, "InvalidateBuffer", "FindAndDropRelFileNodeBuffers",
                     "ScheduleBufferTagForWriteback"}
MAPPING_CALL = re.compile(r"\b(BufTable(Lookup|Insert|Delete)|BufMappingPartitionLock\w*|"
                          r"ClearBufferTag|CLEAR_BUFFERTAG)\s*\(|(->|\.)\s*tag\s*=[^=]")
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

# Statements to replace: a pattern for the whole of one, and what takes its place.
Rewrites = dict[str, str]
HASH = r"(\w+) = BufTableHashCode\(.+\);"  # It only picks a partition.
NO_PARTITION_LOCK: Rewrites = {
    HASH: r"\1 = 0;",
    r"LWLock\s*\*\s*{lock};": "",
    r"{lock} = BufMappingPartitionLock\(\w+\);": "",
    r"LWLockAcquire\({lock}, \w+\);": "",
    r"LWLockRelease\({lock}\);": "",
}
CHECKED_LOOKUP: Rewrites = {
    r"(\w+) = BufTableLookup\((.+)\);": r"\1 = BufmapLookupAndPin(\2, strategy);",
}
CHECKED_INSERT: Rewrites = {
    r"(\w+) = BufTableInsert\((.+)\);": r"\1 = BufmapInsertOrPin(\2, strategy);",
    r"valid = PinBuffer\((\w+), strategy(?:, false)?\);": r"valid = BufmapIsValid(\1);",
}
# This function clears a tag before it first uses the table.
EARLY_ATTACH: Rewrites = {HASH: r"\1 = 0;\n\tBufTableAttach();"}
# A miss takes about five header locks. As from 19 on, one that is free needs no set-up for a wait.
QUICK_HEADER_LOCK: Rewrites = {
    r"(init_local_spin_delay\(.+\);)":
        r"old_buf_state = pg_atomic_fetch_or_u32(&desc->state, BM_LOCKED);\n"
        r"\tif (!(old_buf_state & BM_LOCKED))\n\t\treturn old_buf_state | BM_LOCKED;\n\t\1",
}
CLOCK_RUNS: Rewrites = {
    r"buf = GetBufferDescriptor\(ClockSweepTick\(\)\);":
        "buf = GetBufferDescriptor(BufmapSweepTick(&BufmapOwnSweep));",
    r"pg_atomic_fetch_add_u32\(&StrategyControl->numBufferAllocs, 1\);":
        "BufmapCountAllocation(&BufmapOwnSweep);",
    r"trycounter = NBuffers;": "trycounter = BufmapSweepLimit(&BufmapOwnSweep);",
}
MESON_LINES = """\
backend_link_with += static_library('bufmap_table', 'bufmap_table.c',
  dependencies: [backend_code, dependency('bufmap')], kwargs: internal_lib_args)
"""
MAKE_LINES = """\
OBJS += bufmap_table.o
bufmap_table.o bufmap_table.bc: override CPPFLAGS += $(shell pkg-config --cflags bufmap)
"""

COMMENT_OR_LITERAL = re.compile(
    r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.S)
# PostgreSQL's style puts a definition's name and outer braces in the first column.
DEFINITION = re.compile(r"^(\w+)\([^;{}]*\)\s*^\{.*?^\}[^\n]*\n", re.M | re.S)

Changes = dict[Path, Optional[str]]  # New text by path in the tree. None removes the file.
Additions = list[tuple[int, str]]  # Lines to add to a file, each with its offset.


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


def reviewed_functions(major: int, path: Path) -> list[str]:
    names = list(REVIEWED_FUNCTIONS[path])
    if path == FREELIST:
        return names
    if major < 16:  # BufferAlloc itself renames victims, and misses keep their partition locks.
        needless = {*UNLOCKED_FUNCTIONS, "GetVictimBuffer", "LockBufHdr"} - {"BufferAlloc"}
        names = [name for name in names if name not in needless]
    if major < 17:
        names[names.index("UnpinBufferNoOwner")] = "UnpinBuffer"
    if major >= 19:
        names += ["TrackNewBufferPin", "GetPrivateRefCountEntrySlow"]
    return names


def all_reviewed_functions(major: int) -> list[str]:
    return [name for path in REVIEWED_FUNCTIONS for name in reviewed_functions(major, path)]


def c_block(lines: str) -> str:
    return f"/* {BEGIN} */\n{lines}/* {END} */\n"


def build_block(lines: str) -> str:
    return f"# {BEGIN}\n{lines}# {END}\n"


def replacing(start: int, end: int, lines: str) -> Additions:
    """Turns off the lines between two offsets, and puts others after them."""
    return [(start, "#if 0\n"), (end, f"#endif\n{lines}")]


def with_additions(source: str, additions: Additions) -> str:
    """Additions at one offset keep their order."""
    for at, lines in reversed(sorted(additions, key=lambda addition: addition[0])):
        source = source[:at] + c_block(lines) + source[at:]
    return source


def rewrite(name: str, function: Function, rewrites: Rewrites) -> Additions:
    """Each pattern must match, and only statements that have their lines to themselves."""
    found = []
    for pattern, new in rewrites.items():
        matches = list(re.finditer(rf"^[ \t]*{pattern}[ \t]*\n", function.code, re.M))
        # Turning off the whole body of an `if` would put the next statement under it.
        if not matches or any(function.code[:match.start()].rstrip()[-1] not in ";{}"
                              for match in matches):
            raise Misfit(f"{name} does not have the plain statement {pattern}")
        found += [(match, new) for match in matches]
    additions: Additions = []
    for match, new in sorted(found, key=lambda pair: pair[0].start()):
        indent = match[0][:-len(match[0].lstrip())]
        additions += replacing(function.start + match.start(), function.start + match.end(),
                               new and f"{indent}{match.expand(new)}\n")
    return additions


def patch_build_files(tree: Path, major: int) -> Changes:
    """Only bufmap_table.c is compiled with bufmap's flags."""
    make = read_unpatched(tree / BUFFER / "Makefile")
    if not (rules := re.search(r"^include .*/common\.mk$", make, re.M)):
        raise Misfit(f"{BUFFER / 'Makefile'} does not include common.mk")
    changes: Changes = {
        BUFFER / "Makefile": make[:rules.start()] + build_block(MAKE_LINES) + make[rules.start():]}
    appended = {BACKEND / "Makefile": "LIBS += $(shell pkg-config --libs bufmap)\n"}
    if major in MESON_MAJORS:
        appended[BUFFER / "meson.build"] = MESON_LINES
    for path, lines in appended.items():
        changes[path] = read_unpatched(tree / path) + build_block(lines)
    return changes


def patch_buf_table(source: str, major: int) -> str:
    if differing := sorted(set(functions_in(source)) ^ table_functions(major)):
        raise Misfit("buf_table.c does not define exactly the functions that bufmap replaces; "
                     f"it differs in {', '.join(differing)}")
    return with_additions(source, replacing(0, len(source), ""))


def checksums(tree: Path, major: int) -> dict[str, str]:
    found = {}
    for path in REVIEWED_FUNCTIONS:
        functions, names = functions_in(without_patch(tree / path)), reviewed_functions(major, path)
        if missing := [name for name in names if name not in functions]:
            raise Misfit(f"{path.name} does not define {', '.join(missing)}")
        found.update({name: functions[name].checksum for name in names})
    return found


def load_reviews(path: Path, major: int) -> list[dict[str, str]]:
    """Leaves out those that are named for another major version."""
    other = re.compile(rf"PostgreSQL (?!{major}(?!\d))\d")
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != REVIEW_FORMAT:
            raise Misfit(f"{path} has format {document['format']!r}, not {REVIEW_FORMAT}")
        reviews = [dict(review) for name, review in document["reviewed"].items()
                   if not other.match(name)]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Misfit(f"{path} is not a file that --checksums printed "
                     f"({type(error).__name__}: {error})") from error
    # A shorter list was checked against an earlier patch's rules, so none of it counts.
    for review in reviews:
        if lacking := [name for name in all_reviewed_functions(major) if name not in review]:
            raise Misfit(f"{path} does not vouch for {', '.join(lacking)}. Check the tree against "
                         "docs/postgres.md again, then see --checksums")
    return reviews


def require_review(tree: Path, reviewed: Path, major: int) -> None:
    reviews = load_reviews(SHIPPED_REVIEWS, major) + load_reviews(reviewed, major)
    if changed := [name for name, checksum in checksums(tree, major).items()
                   if all(review[name] != checksum for review in reviews)]:
        raise Misfit(f"the buffer manager has unreviewed code in {', '.join(changed)}. Check it "
                     "against docs/postgres.md, then see --checksums and --reviewed")


def mapping_places(source: str, functions: dict[str, Function]) -> set[str]:
    """The functions that use the table or change a tag, or the lines if outside any function."""
    places = set()
    for at in (match.start() for match in MAPPING_CALL.finditer(blanked(source))):
        owners = [name for name in functions if functions[name].start <= at < functions[name].end]
        places.update(owners or [f"line {len(source[:at + 1].splitlines())}"])
    return places


def unlock(name: str, function: Function) -> Additions:
    """Takes the partition lock out of a function, whose pins then check the tag instead."""
    lock = re.search(r"(\w+) = BufMappingPartitionLock\(", function.code)
    if not lock:
        raise Misfit(f"{name} takes no partition lock")
    rewrites = {pattern.format(lock=lock[1]): new for pattern, new in NO_PARTITION_LOCK.items()}
    if name == "BufferAlloc":
        rewrites.update(CHECKED_LOOKUP)
    if name in ("BufferAlloc", "ExtendBufferedRelShared"):
        rewrites.update(CHECKED_INSERT)
    if name == "InvalidateVictimBuffer":
        rewrites.update(EARLY_ATTACH)
    return rewrite(name, function, rewrites)


def patch_bufmgr(source: str, major: int) -> str:
    functions = functions_in(source)
    if strangers := sorted(mapping_places(source, functions) - MAPPING_FUNCTIONS):
        raise Misfit(f"bufmgr.c uses or changes mappings in {', '.join(strangers)}, which the "
                     "patch does not allow for")

    # The headers go after the previous definition, and the hit path after the tag is built.
    alloc = functions["BufferAlloc"]
    earlier = [function.end for function in functions.values() if function.end <= alloc.start]
    tagged = list(TAG_BUILT.finditer(alloc.code))
    if not earlier or len(tagged) != 1:
        raise Misfit("bufmgr.c has no single place in BufferAlloc for the hit path")
    additions = [(max(earlier), '#include "bufmap_pin.h"\n'),
                 (alloc.start + tagged[0].end(), HIT_PATH)]
    if major >= 16:
        additions.append((max(earlier), '#include "bufmap_miss.h"\n'))
        for name in UNLOCKED_FUNCTIONS:
            additions += unlock(name, functions[name])
    if 16 <= major < 19:
        additions += rewrite("LockBufHdr", functions["LockBufHdr"], QUICK_HEADER_LOCK)
    return with_additions(source, additions)


def patch_freelist(source: str) -> str:
    functions = functions_in(source)
    tick = functions["ClockSweepTick"]
    return_type = source.rfind("\n", 0, tick.start - 1) + 1
    return with_additions(source, [
        *replacing(return_type, tick.end, '#include "bufmap_clock.h"\n'),
        *rewrite("StrategyGetBuffer", functions["StrategyGetBuffer"], CLOCK_RUNS)])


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
    paths = [BUFFER / "Makefile", BACKEND / "Makefile", *SOURCES]
    if major_version(tree) in MESON_MAJORS:
        paths.append(BUFFER / "meson.build")
    changes: Changes = {}
    for path in paths:
        if (text := without_patch(tree / path)) != read(tree / path):
            changes[path] = text
            changes.update({BUFFER / name: None for name in SOURCES.get(path, [])
                            if (tree / BUFFER / name).exists()})
    return changes


def plan_patch(tree: Path, reviewed: Path, table_only: bool = False) -> Changes:
    """Lists even the files whose text stays the same, so that make compiles what they include."""
    major = major_version(tree)
    changes = {**plan_removal(tree), **patch_build_files(tree, major)}
    patched = {BUF_TABLE: patch_buf_table(read_unpatched(tree / BUF_TABLE), major)}
    if not table_only:
        bufmgr, freelist = read_unpatched(tree / BUFMGR), read_unpatched(tree / FREELIST)
        try:
            require_review(tree, reviewed, major)
            patched[BUFMGR] = patch_bufmgr(bufmgr, major)
            patched[FREELIST] = patch_freelist(freelist)
        except Misfit as error:
            raise Misfit(f"{error}. The table alone is safe without that: "
                         "add --table-only") from error
    for path, text in patched.items():
        changes[path] = text
        for name in SOURCES[path]:
            if BUFFER / name not in changes and (tree / BUFFER / name).exists():
                raise Misfit(f"{BUFFER / name} exists already; --revert would remove it")
            changes[BUFFER / name] = read(HERE / name)
    return changes


def plan_revert(tree: Path) -> Changes:
    changes = plan_removal(tree)
    for names in SOURCES.values():  # `git checkout` leaves these behind.
        changes.update({BUFFER / name: None for name in names if (tree / BUFFER / name).exists()})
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
                        help="checksums of code that you have checked for the patch")
    action.add_argument("--table-only", action="store_true",
                        help="replace the table and nothing else, which needs no review")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    tree = arguments.tree
    try:
        if arguments.checksums:
            major = major_version(tree)
            reviews = {f"PostgreSQL {major}": checksums(tree, major)}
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
