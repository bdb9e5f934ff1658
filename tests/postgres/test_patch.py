"""src/postgres/patch.py, on made-up trees that have only the shape of PostgreSQL's."""

import ast
import codecs
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "src/postgres/patch.py"
BUFFER = "src/backend/storage/buffer"
BUFMGR, BUF_TABLE, FREELIST = (f"{BUFFER}/{name}.c" for name in ("bufmgr", "buf_table", "freelist"))

spec = importlib.util.spec_from_file_location("patch", SCRIPT)
patch = importlib.util.module_from_spec(spec)
spec.loader.exec_module(patch)

ALLOC = """
/* A decoy, in caf\xe9 Latin-1:
BufferAlloc(void)
{
\tInitBufferTag(&newTag, 0);
}
*/
static BufferDesc *
BufferAlloc(int page, int strategy,
            int *foundPtr)
{
\tint newTag, id, valid;
\tLWLock\t   *lock;\t/* a remark */

\tInitBufferTag(&newTag,
\t              page);
\tputs("exact path /* }");
\tid = BufTableHashCode(&newTag);
\tlock = BufMappingPartitionLock(page);
\tLWLockAcquire(lock, LW_SHARED);
\tid = BufTableLookup(&newTag, page);
\tid = BufTableInsert(&newTag, page, id);
\tvalid = PinBuffer(id, strategy);
\tLWLockRelease(lock);
\treturn 0;
}
"""
# The body of each other function that loses its partition lock. Another lock must stay.
LOCKING = """\tint id = 0, valid, strategy;
\tLWLock *partition_lock;
\tid = BufTableHashCode(0);
\tpartition_lock = BufMappingPartitionLock(id);
\tLWLockAcquire(partition_lock, LW_EXCLUSIVE);
\tLWLockRelease(partition_lock);
\tLWLockAcquire(content_lock, LW_EXCLUSIVE);
"""
EXTENDING = """\tid = BufTableInsert(0, 0, id);
\tvalid = PinBuffer(id, strategy, false);
"""
HEADER_LOCK = """\tint old_buf_state;
\tinit_local_spin_delay(&delay);
\treturn 0;
"""
PRELUDE = """#include <stdio.h>
typedef int BufferDesc;
#define InitBufferTag(tag, page) (*(tag) = (page))
#define LWLockAcquire(lock, mode) puts(#lock)
#define init_local_spin_delay(status) puts("waits")
#define pg_atomic_fetch_or_u32(word, bits) (header & (bits) ? header : (header |= (bits)) - (bits))
#define BM_LOCKED 4
void BufTableAttach(void);
int header = 1;
"""
MAIN = """
int
main(void)
{
\tint found = 0;
\tfor (int page = 0; page < 2; page++)
\t\tprintf("%d\\n", BufferAlloc(page, 0, &found) != NULL && found);
\tExtendBufferedRelShared();
\tInvalidateVictimBuffer();
\tStrategyGetBuffer();
\tprintf("%d\\n", LockBufHdr());
\tLockBufHdr();
}
"""
SWEEP = """#include <stdio.h>
static inline int
ClockSweepTick(void)
{
\treturn not_compiled;
}

void
StrategyGetBuffer(void)
{
\tint buf, trycounter;
\tpg_atomic_fetch_add_u32(&StrategyControl->numBufferAllocs, 1);
\ttrycounter = NBuffers;
\tbuf = GetBufferDescriptor(ClockSweepTick());
}
"""
MAKEFILE = "OBJS = buf_table.o bufmgr.o freelist.o\ninclude $(CURDIR)/common.mk\n"


def definitions(names):
    bodies = dict.fromkeys(patch.UNLOCKED_FUNCTIONS, LOCKING)
    bodies["ExtendBufferedRelShared"] += EXTENDING
    bodies["LockBufHdr"] = HEADER_LOCK
    return "".join(f"\nint\n{name}(void)\n{{\n{bodies.get(name, '')}"
                   "\t(void) 1; /* made up */\n}\n" for name in names)


class Tree:
    def __init__(self, directory, major):
        self.root = directory / "tree"
        self.reviewed = directory / "reviewed.json"
        others = patch.reviewed_functions(major, patch.BUFMGR)
        others.remove("BufferAlloc")
        (self.root / BUFFER).mkdir(parents=True)
        self.write("configure.ac", f"AC_INIT([PostgreSQL], [{major}.99])\n")
        self.write(BUF_TABLE, definitions(sorted(patch.table_functions(major))))
        alloc = ALLOC.replace("InitBufferTag(&", "INIT_BUFFERTAG(") if major == 15 else ALLOC
        self.write(BUFMGR,
                   PRELUDE + definitions(others[:1]) + alloc + definitions(others[1:]) + MAIN)
        self.write(FREELIST, SWEEP + definitions(["StrategySyncStart"]))
        self.write(f"{BUFFER}/Makefile", MAKEFILE)
        for name in ("src/backend/Makefile", f"{BUFFER}/meson.build"):
            self.write(name, "# made up\n")
        self.reviewed.write_text(self.run("--checksums").stdout)

    def write(self, name, text):
        (self.root / name).write_bytes(text.encode("latin-1"))

    def edit(self, name, old, new):
        text = patch.read(self.root / name)
        assert old in text
        self.write(name, text.replace(old, new, 1))

    def contents(self):
        return {str(path.relative_to(self.root)): path.is_file() and path.read_bytes()
                for path in self.root.rglob("*")}

    def run(self, *options):
        return subprocess.run([sys.executable, SCRIPT, self.root, *options],
                              capture_output=True, text=True)

    def apply(self, *options):
        result = self.run("--reviewed", self.reviewed, *options)
        assert result.returncode == 0, result.stderr

    def expect_refusal(self, cause, *options):
        before = self.contents()
        result = self.run(*(options or ("--reviewed", self.reviewed)))
        assert result.returncode == 1
        assert cause in result.stderr and "Nothing was changed" in result.stderr
        assert self.contents() == before


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path, 17)


@pytest.mark.parametrize("major", [15, 16, 17, 18, 19])
def test_only_adds_lines_and_reverts_exactly(tmp_path, major):
    tree = Tree(tmp_path, major)
    before = tree.contents()
    tree.apply()
    after = tree.contents()
    for name, content in before.items():
        if content:
            remaining = iter(after[name].splitlines())
            assert all(line in remaining for line in content.splitlines()), name
    for source in SCRIPT.parent.glob("bufmap_*"):
        assert after[f"{BUFFER}/{source.name}"] == source.read_bytes()
    assert (b"BufmapInsertOrPin" in after[BUFMGR]) == (major >= 16)
    assert after[BUFMGR].count(b"BufmapPinCachedPage") == 1
    assert b"--libs bufmap" in after["src/backend/Makefile"]

    assert tree.run("--revert").returncode == 0
    assert tree.contents() == before


def test_the_patched_code_takes_our_paths_and_no_partition_lock(tree, tmp_path):
    tree.apply()
    tree.write(f"{BUFFER}/bufmap_pin.h", "static BufferDesc only;\n"
               "#define BufmapPinCachedPage(tag, strategy) (*(tag) == 1 ? &only : NULL)\n")
    for header, calls in {"miss": "LookupAndPin InsertOrPin IsValid",
                          "clock": "CountAllocation SweepLimit SweepTick"}.items():
        tree.write(f"{BUFFER}/bufmap_{header}.h", "#define GetBufferDescriptor\n" + "".join(
            f'#define Bufmap{call}(...) puts("{call}")\n' for call in calls.split()))
    # The variable clashes unless their table is turned off.
    tree.write(f"{BUFFER}/bufmap_table.c", '#include <stdio.h>\nint BufTableLookup;\n'
               'void BufTableAttach(void) { puts("Attach"); }\n')
    subprocess.run(["cc", "-o", tmp_path / "server", *(tree.root / BUFFER).glob("*.c")], check=True)
    assert subprocess.check_output([tmp_path / "server"], text=True).splitlines() == [
        "exact path /* }", "LookupAndPin", "InsertOrPin", "IsValid", "0", "1",
        "content_lock", "InsertOrPin", "IsValid", "Attach", "content_lock",
        "CountAllocation", "SweepLimit", "SweepTick", "5", "waits"]


def test_only_our_own_file_gets_our_flags(tree, tmp_path):
    tree.apply()
    tree.write(f"{BUFFER}/common.mk", "all: $(OBJS)\n")
    (tmp_path / "bufmap.pc").write_text("Name: n\nDescription: d\nVersion: 1\nCflags: -DOURS\n")
    commands = subprocess.check_output(
        ["make", "-sn", "all"], cwd=tree.root / BUFFER, text=True,
        env={**os.environ, "PKG_CONFIG_PATH": str(tmp_path)}).splitlines()
    assert {line.split()[-1]: "-DOURS" in line for line in commands} == {
        "buf_table.c": False, "bufmgr.c": False, "freelist.c": False, "bufmap_table.c": True}
    assert "backend_build_deps" not in patch.read(tree.root / BUFFER / "meson.build")


def test_comments_and_spacing_do_not_matter(tree):
    tree.edit(BUFMGR, "(void) 1; /* made up */", "(void)\n\t\t1; // reworded")
    tree.apply()


def test_a_dry_run_changes_nothing(tree):
    before = tree.contents()
    tree.apply("--dry-run")
    assert tree.contents() == before


@pytest.mark.parametrize("name, old, new, cause", [
    ("configure.ac", "17.99", "14.99", "this is PostgreSQL 14"),
    ("configure.ac", "17.99", "20devel", "this is PostgreSQL 20"),
    ("configure.ac", "PostgreSQL", "Other", "names no PostgreSQL version"),
    (BUFMGR, "(void) 1", "(void) 2", "unreviewed code in InvalidateBuffer."),
    (BUFMGR, "\nPinBuffer(", "\nGripBuffer(", "does not define PinBuffer"),
    (FREELIST, "not_compiled", "changed", "unreviewed code in ClockSweepTick."),
    (BUFMGR, "int found = 0;", "BufMappingPartitionLock(0);", "changes mappings in main"),
    (BUFMGR, "int found = 0;", "BufTableLookup(0, 0);", "changes mappings in main"),
    (f"{BUFFER}/Makefile", "common.mk", "other.mk", "does not include common.mk"),
    (BUFMGR, "int found = 0;", "ClearBufferTag(0);", "changes mappings in main"),
    (BUFMGR, "int found = 0;", "CLEAR_BUFFERTAG(0);", "changes mappings in main"),
    (BUFMGR, "int found = 0;", "buf->tag = tag;", "changes mappings in main"),
    (BUFMGR, "typedef", "void f(void) { BufTableDelete(0); }\ntypedef", "mappings in line 2,"),
    (BUFMGR, "typedef int BufferDesc;\n", "typedef int BufferDesc;\r\n", "plain newline"),
    (BUF_TABLE, "BufTableDelete", "BufTableDrop", "differs in BufTableDelete, BufTableDrop"),
    ("src/backend/Makefile", "\n", "", "plain newline"),
])
def test_refuses_a_tree_that_does_not_fit(tree, name, old, new, cause):
    tree.edit(name, old, new)
    tree.expect_refusal(cause)


@pytest.mark.parametrize("name", ["configure.ac", BUFMGR, BUF_TABLE, FREELIST,
                                  f"{BUFFER}/meson.build"])
def test_names_a_missing_file(tree, name):
    (tree.root / name).unlink()
    tree.expect_refusal(name)


@pytest.mark.parametrize("name, old, new, cause", [
    (BUFMGR, "&newTag,\n", "&otherTag,\n", "no single place"),
    (BUFMGR, "\tLWLockRelease(lock);", "\tif (id)\n\t\tLWLockRelease(lock);", "plain statement"),
    (BUFMGR, "valid = PinBuffer(id, strategy);", "", "BufferAlloc does not have"),
    (BUFMGR, "\tlock = BufMappingPartitionLock(page);", "", "takes no partition lock"),
    (BUFMGR, "init_local_spin_delay(&delay);", "", "LockBufHdr does not have"),
    (FREELIST, "trycounter = NBuffers;", "", "StrategyGetBuffer does not have"),
])
def test_refuses_reviewed_code_that_has_no_place_for_an_edit(tree, name, old, new, cause):
    tree.edit(name, old, new)
    tree.reviewed.write_text(tree.run("--checksums").stdout)
    tree.expect_refusal(cause)


def test_the_shipped_checksums_refuse_made_up_code(tree):
    tree.expect_refusal("unreviewed code in BufferAlloc", "--dry-run")


@pytest.mark.parametrize("text, cause", [("[]", "is not a file"), ('{"format": 2}', "format 2")])
def test_refuses_a_bad_file_of_checksums(tree, text, cause):
    tree.reviewed.write_text(text)
    tree.expect_refusal(cause)


@pytest.mark.parametrize("mark, encoding", [(codecs.BOM_UTF8, "utf-8"), (b"", "utf-16")])
def test_reads_checksums_that_another_editor_saved(tree, mark, encoding):
    text = tree.reviewed.read_text().replace("\n", "\r\n")
    tree.reviewed.write_bytes(mark + text.encode(encoding))
    tree.apply()


def test_a_review_that_lacks_a_function_is_refused_by_name(tree):
    document = json.loads(tree.reviewed.read_text())
    del document["reviewed"]["PostgreSQL 17"]["LockBufHdr"]
    tree.reviewed.write_text(json.dumps(document))
    tree.expect_refusal(f"{tree.reviewed} does not vouch for LockBufHdr.")


def test_a_review_that_the_second_release_printed_is_read_and_found_short(tree):
    tree.reviewed = Path(__file__).parents[1] / "formats/0.2.0/reviewed.json"
    tree.expect_refusal("0.2.0/reviewed.json does not vouch for GetVictimBuffer, LockBufHdr,")


def test_a_review_of_another_major_version_does_not_count(tree):
    tree.edit("configure.ac", "17.99", "18.99")
    tree.expect_refusal("unreviewed code in BufferAlloc")


@pytest.mark.parametrize("major", patch.MAJORS)
def test_ships_a_whole_review_of_each_version(major):
    reviews = patch.load_reviews(patch.SHIPPED_REVIEWS, major)
    assert [list(review) for review in reviews] == [patch.all_reviewed_functions(major)]


@pytest.mark.parametrize("old, new", [("(void) 1", "(void) 2"), ("\nPinBuffer(", "\nGripBuffer(")])
def test_offers_the_table_alone_for_unreviewed_code(tree, old, new):
    tree.edit(BUFMGR, old, new)
    before = tree.contents()
    tree.expect_refusal("add --table-only")
    assert tree.run("--table-only").returncode == 0
    after = tree.contents()
    assert (after[BUFMGR], after[FREELIST]) == (before[BUFMGR], before[FREELIST])
    assert after.keys() - before.keys() == {f"{BUFFER}/bufmap_table.c"}


def test_replaces_an_older_patch(tree):
    stock = tree.contents()
    tree.apply()
    patched = tree.contents()
    tree.edit(BUFMGR, "BufmapPinCachedPage", "AnOlderName")
    tree.write(f"{BUFFER}/bufmap_pin.h", "an older pin\n")
    assert tree.run("--checksums").stdout == tree.reviewed.read_text()
    tree.apply()
    assert tree.contents() == patched

    # Make knows nothing of the included files, so those that include them must look new.
    changed = tree.run("--reviewed", tree.reviewed).stdout
    assert BUFMGR in changed and FREELIST in changed

    assert tree.run("--table-only").returncode == 0
    assert tree.contents()[BUFMGR] == stock[BUFMGR]
    assert f"{BUFFER}/bufmap_pin.h" not in tree.contents()
    tree.apply()
    assert tree.contents() == patched


def test_keeps_the_older_patch_when_the_new_one_does_not_fit(tree):
    tree.apply()
    tree.edit(BUFMGR, "(void) 1", "(void) 2")
    tree.expect_refusal("unreviewed code in InvalidateBuffer")


def test_is_written_for_python_3_9():
    module = ast.parse(SCRIPT.read_text(), feature_version=(3, 9))
    # `A | B` parses there, but fails when it runs if the operands are types.
    annotations = [node for owner in ast.walk(module) for field in ("annotation", "returns")
                   if (node := getattr(owner, field, None))]
    annotations += [node.slice for node in ast.walk(module) if isinstance(node, ast.Subscript)]
    assert annotations
    assert not [node for annotation in annotations for node in ast.walk(annotation)
                if isinstance(node, ast.BitOr)]


def test_overwrites_no_file(tree):
    tree.write(f"{BUFFER}/bufmap_pin.h", "somebody's work\n")
    tree.expect_refusal("exists already")


def test_refuses_to_revert_a_stock_tree(tree):
    tree.expect_refusal("not patched", "--revert")


def test_does_not_revert_or_patch_past_a_lost_marker(tree):
    tree.apply()
    tree.edit(BUFMGR, "/* bufmap: end */\n", "")
    tree.expect_refusal("do not pair up", "--revert")
    tree.expect_refusal("do not pair up")


def test_a_failure_at_any_write_is_undone(tree, monkeypatch):
    before = tree.contents()
    changes = patch.plan_patch(tree.root, tree.reviewed)
    rename = Path.rename
    for doomed in range(len(changes) + len(changes.keys() & map(Path, before))):
        calls = iter(range(1000))

        def flaky_rename(origin, destination):
            if next(calls) == doomed:
                raise PermissionError(destination)
            return rename(origin, destination)

        monkeypatch.setattr(Path, "rename", flaky_rename)
        with pytest.raises(PermissionError):
            patch.commit(tree.root, changes)
        assert tree.contents() == before
