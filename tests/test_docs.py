"""The Python blocks of each page of the manual run, in order."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_code_runs(page, python, tmp_path, monkeypatch):
    code = "\n".join(BLOCK.findall(page.read_text("utf-8")))
    for extra in ("dask", "distributed", "librosa", "pandas", "torch"):
        if re.search(rf"^(import|from) (hmmfast\.)?{extra}\b", code, re.MULTILINE):
            pytest.importorskip(extra)
    script = tmp_path / "page.py"
    script.write_text(code, "utf-8")
    monkeypatch.chdir(tmp_path)
    python(script)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_find_their_headings(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text("utf-8")):
        text = (page.parent / target if target else page).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_architecture_page_shows_the_gamma_family_as_it_is():
    source = (ROOT / "hmmfast" / "emissions" / "_gamma.py").read_text("utf-8")
    assert source in BLOCK.findall((ROOT / "docs" / "architecture.md").read_text("utf-8"))
