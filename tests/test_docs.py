"""Each page's `python` and `bash` blocks run in order, in one empty folder.

A block that opens with a file's name in a comment is saved as that file.
"""

import importlib.util
import re
import runpy
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest
from typer.testing import CliRunner

import jaxkt
from jaxkt.api.registry import registered

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMANDS = {"jaxkt": "jaxkt.cli.app", "llm-bottleneck": "llm_bottleneck.cli"}


def blocks(page):
    return BLOCK.findall(page.read_text())


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch, request):
    if any("llm_bottleneck" in code for _, code in blocks(page)):
        pytest.importorskip("transformers", reason="the llm extra is not installed")
        request.getfixturevalue("small_model")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LLM_BOTTLENECK_CACHE", str(tmp_path / "replies"))
    reader = ModuleType("reader")
    monkeypatch.setitem(sys.modules, "reader", reader)
    for language, code in blocks(page):
        if file := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / file[1]).write_text(code)
            monkeypatch.syspath_prepend(tmp_path)
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), vars(reader))
            continue
        for program, *arguments in map(shlex.split, code.splitlines()):
            app = importlib.import_module(COMMANDS[program]).app
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output
    if page.stem == "core":
        assert_the_cores_examples_reach_their_ends(reader)


def assert_the_cores_examples_reach_their_ends(reader):
    of_surface = jaxkt.simulation.BKTStudents(students=200, skills=1).simulate(seed=0).data
    fitted = jaxkt.fit("bkt", of_surface).params
    assert reader.surface.shape == (10_000,)
    assert abs(reader.learn[reader.peak] - fitted["learn"][0]) < 0.01
    assert abs(reader.guess[reader.peak] - fitted["guess"][0]) < 0.01
    assert abs(reader.effect.mean() - 0.8) < 2 * reader.effect.std() < 0.4
    assert reader.scores[-1] > reader.scores[0] + 0.03


def test_the_cores_examples_have_at_most_30_lines():
    assert max(code.count("\n") for _, code in blocks(ROOT / "docs/core.md")) <= 30


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.is_file()
        if not anchor:
            continue
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        assert anchor in slugs


def test_the_reference_is_that_of_the_docstrings():
    maker = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    assert maker["page"]() == maker["PAGE"].read_text(), "Run python docs/make_reference.py"


def test_the_table_of_capabilities_lists_every_model():
    assert set(re.findall("`(.*?)`", (ROOT / "docs/capabilities.md").read_text())) >= registered().keys()
