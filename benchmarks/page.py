"""Puts figures into docs/benchmarks.md."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def write(section, text):
    page = DOCS / "benchmarks.md"
    block = re.compile(rf"(?<=<!-- {section} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(block.sub(lambda _: f"{text}\n", page.read_text(), count=1))
