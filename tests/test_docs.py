"""The Python blocks of each page of the manual run, in order."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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
