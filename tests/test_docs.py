import re
import runpy
import shlex

import pytest

from nmax import cli
from tests.helpers import ROOT, picture

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_run(page, run):
    run.export("model.onnx")
    picture(0).save("a.jpg")
    exec("\n".join(blocks(page, "python")), {"__name__": __name__})


def test_the_commands_parse():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("nmax ")]
    assert {cli.parser().parse_args(arguments).command for arguments in commands} >= {"train", "predict", "compare"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^):#]+)[#)]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_results_page_shows_its_data():
    tool = runpy.run_path(str(ROOT / "tools/docs/results_page.py"))
    page = tool["PAGE"].read_text("utf-8")
    assert {match[2] for match in tool["TABLE"].finditer(page)} == {p.name for p in (ROOT / "docs/results").iterdir()}
    assert page == tool["rebuilt"]()
