"""The manual's examples run, its links lead somewhere, and generated pages are fresh."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
#: Folders of these names are found before the published models.
STAND_INS = """
import sys
sys.path.append({tests!r})
import whole_models
whole_models.save_under_published_names()
"""


def script_of(page):
    """One Python program that does what the page's blocks do, in order."""
    for language, title, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            yield f"Path({title!r}).parent.mkdir(exist_ok=True)"
            yield f"Path({title!r}).write_text({code!r})"
        elif language == "sh":
            code = code.replace("eqsat rules check", "eqsat rules check --time-limit 9")
            yield f"subprocess.run(['bash', '-e', '-c', {code!r}], check=True)"
        elif language == "python":
            yield code


@pytest.mark.parametrize(
    "page", [p for p in PAGES if list(script_of(p))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    lines = ["import subprocess", "from pathlib import Path", *script_of(page)]
    if "from_pretrained" in "".join(lines):
        lines.insert(0, STAND_INS.format(tests=str(ROOT / "tests")))
    (tmp_path / "page.py").write_text("\n".join(lines), encoding="utf-8")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [title.lower().replace(" ", "-") for title in titles]


def test_generated_pages_are_fresh():
    generator = runpy.run_path(str(ROOT / "docs" / "generate.py"))
    for name in generator["PAGES"]:
        written = (ROOT / "docs" / name).read_text(encoding="utf-8")
        assert written == generator["text_of"](name), "run `make docs`"


def test_the_contributing_page_quotes_real_code():
    source = "".join(
        (ROOT / file).read_text(encoding="utf-8")
        for file in ("eqsat/ops/arithmetic.py", "rules/algebra.py")
    )
    page = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    quoted = [code for _, _, code in BLOCK.findall(page)]
    assert quoted and all(code in source for code in quoted)
