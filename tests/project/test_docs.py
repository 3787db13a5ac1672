"""The Python examples of the README and the manual run, each page in one fresh interpreter."""

import importlib.util
import re

import pytest
from cases import ROOT
from support import python

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
IMPORT = re.compile(r"^\s*(?:import|from) (\w+)", re.MULTILINE)
USES = {"dwplan.onnx": "onnx", "dwplan.torch": "torch", 'device="opencl"': "pyopencl"}
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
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
        import pyopencl

        try:
            pyopencl.get_platforms()
        except pyopencl.Error:
            pytest.skip("needs an OpenCL platform")
    path = tmp_path / f"{page.stem}_page.py"
    path.write_text(script, encoding="utf-8")
    python(path, cwd=tmp_path, PYTHONUTF8="1")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for target in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", prose):
        assert (page.parent / target).exists(), target
