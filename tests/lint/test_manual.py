"""The check of the manual passes a sound page, and names the line of each kind of fault."""

from pathlib import Path

import pytest
from manual import (STATUS_CODES, STATUS_PAGE, link_problems, path_problems, snippet_problems,
                    status_problems)


def page_with(root: Path, text: str) -> Path:
    (root / "docs").mkdir()
    (root / "LICENSE").touch()
    (root / "docs/other.md").write_text("# The `C` API, in short\n```sh\n# remark\n```\n")
    (root / "docs/page.md").write_text(text)
    return root / "docs/page.md"


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_blocks_build_on_one_another(tmp_path: Path, language: str) -> None:
    page = page_with(tmp_path, f"""<!-- file scope -->
```{language}
static int twice(int x) {{ return 2 * x; }}
```
<!-- given: int start; bool ready(void); -->
```{language}
int value = ready() ? twice(start) : 0;
```
```{language}
check(value);
```
""")
    (tmp_path / "include/bufmap").mkdir(parents=True)
    (tmp_path / "include/bufmap/a.hpp").write_text("namespace bufmap {}\n")
    (problem,) = snippet_problems(tmp_path, [page])
    assert problem.count("error:") == 1 and f"{page}:10:" in problem and "check" in problem


@pytest.mark.parametrize("link, cause", [
    ("other.md#the-c-api-in-short", None), ("#title", None), ("https://example.org/a#b", None),
    ("../LICENSE", "is not installed"), ("gone.md", "no file"), ("other.md#remark", "no heading"),
])
def test_links(tmp_path: Path, link: str, cause: str | None) -> None:
    found = list(link_problems(page_with(tmp_path, f"# Title\n[text]({link})\n")))
    assert [cause in problem and ":2:" in problem for problem in found] == ([True] if cause else [])


def test_a_path_must_exist(tmp_path: Path) -> None:
    page = page_with(tmp_path, "`docs/other.md`, `docs/*.md` and `src/engine`")
    assert list(path_problems(tmp_path, page)) == [f"{page}:1: there is no src/engine"]


def test_the_table_of_codes_has_each_and_no_other(tmp_path: Path) -> None:
    for name, text in ((STATUS_CODES, 'X(A, a, -2, "") X(B_C, b_c, -3, "") X(D, d, -4, "")'),
                       (STATUS_PAGE, "| `a`, `d` | Not `b_c`. |\n| `e` | Gone. |\n")):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert list(status_problems(tmp_path)) == [f"{STATUS_PAGE}: b_c has no row",
                                               f"{STATUS_PAGE}: e is no status"]
