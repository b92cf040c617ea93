import re
import runpy
import shlex
import shutil

import pytest

from nmax import cli
from nmax.config.schema import SETTINGS
from nmax.runs import replay
from nmax.studies import variants
from tests.helpers import ROOT, command, make_photos, picture, put

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_run(page, run):
    run.export("model.onnx")
    picture(0).save("a.jpg")
    exec("\n".join(blocks(page, "python")), {"__name__": __name__})


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("nmax ")]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_run(page, run, tmp_path, monkeypatch):
    """Those that train would take hours, so they only have their settings resolved."""
    monkeypatch.setenv("NMAX_CACHE", str(tmp_path / "cache"))
    shutil.copytree(run.path, "runs/photos")
    make_photos(tmp_path / "photos")
    make_photos(tmp_path / "other", count=22)
    put(tmp_path, "a.jpg", "new/b.jpg", "more/c.jpg")
    shutil.make_archive("batch", "zip", "more")
    for name, *arguments in commands(page):
        if name in ("train", "compare"):
            options = vars(cli.parser().parse_args([name, *arguments]))
            data = options.pop("data", None) or replay.data(options["config"])
            settings = {key: value for key, value in options.items() if key in {*SETTINGS, "config"}}
            assert variants.expand(data, settings, options.get("names"))
        else:
            assert command(name, *arguments) == 0, arguments


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], file


def test_the_results_page_shows_its_data():
    tool = runpy.run_path(str(ROOT / "tools/docs/results_page.py"))
    page = tool["PAGE"].read_text("utf-8")
    assert {match[2] for match in tool["TABLE"].finditer(page)} == {p.name for p in (ROOT / "docs/results").iterdir()}
    assert page == tool["rebuilt"]()
