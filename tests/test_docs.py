"""The examples on every page of the manual run, and its index and links are true.

A page runs from top to bottom in a process of its own, since it may add rules. A `pycon` block is a
doctest and a `python` block is executed. `<!-- needs X -->` before a block skips it without X.
"""

import doctest
import importlib.util
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

import ast_xform as ax

ROOT = Path(__file__).parent.parent
PAGES = sorted((ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r"^(?:<!-- needs (\w+) -->\n+)?```(?:python|pycon)\n(.*?)^```", re.M | re.S)


def run_page(page):
    """Returns the number of failures. Executed blocks are written to the working directory."""
    module = sys.modules["manual"] = types.ModuleType("manual")
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    text = page.read_text()
    for block in BLOCK.finditer(text):
        (needs, code), line = block.groups(), text.count("\n", 0, block.start(2))
        if needs and not importlib.util.find_spec(needs):
            continue
        if code.startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(code, {}, f"line {line}", str(page), line)
            test.globs = vars(module)
            runner.run(test, clear_globs=False)
        else:
            (file := Path(f"line_{line}.py").resolve()).write_text(code)
            exec(compile(code, file, "exec"), vars(module))
    return runner.failures


@pytest.mark.parametrize("page", [p.name for p in PAGES if BLOCK.search(p.read_text())])
def test_page(page, tmp_path):
    command = [sys.executable, __file__, str(ROOT / "docs" / page)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in readme] == []


def test_the_reference_has_every_name():
    reference = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in ax.__all__ if not re.search(rf"`[@\w ]*\b{name}\b", reference)] == []


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]

    broken = []
    for page in [*PAGES, *ROOT.glob("*.md"), ROOT / "examples" / "README.md"]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


if __name__ == "__main__":
    sys.exit(run_page(Path(sys.argv[1])) > 0)
