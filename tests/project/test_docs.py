"""The Python examples of the README and the manual run, each page in one fresh interpreter."""

import importlib.util
import re

import pytest
from cases import ROOT
from support import need_opencl, python

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
IMPORT = re.compile(r"^\s*(?:import|from) (\w+)", re.MULTILINE)
USES = {"dwplan.onnx": "onnx", "dwplan.torch": "torch", 'device="opencl"': "pyopencl"}
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))]


def script_of(page):
    """The page's examples, on their own line numbers so that a traceback points into the page."""
    text, lines = page.read_text(encoding="utf-8"), []
    for block in BLOCK.finditer(text):
        lines += [""] * (text.count("\n", 0, block.start(1)) - len(lines))
        lines += block[1].splitlines()
    return "\n".join(lines)


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    script = script_of(page)
    needed = {*IMPORT.findall(script), *(package for use, package in USES.items() if use in script)}
    if missing := [package for package in needed if not importlib.util.find_spec(package)]:
        pytest.skip(f"needs {', '.join(missing)}")
    if "pyopencl" in needed:
        need_opencl()
    path = tmp_path / f"{page.stem}_page.py"
    path.write_text(script, encoding="utf-8")
    python(path, cwd=tmp_path, PYTHONUTF8="1")


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def sections_of(page):
    """The anchors that GitHub gives its headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    for target, section in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", prose_of(page)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not section or section in sections_of(linked), f"{target}#{section}"
