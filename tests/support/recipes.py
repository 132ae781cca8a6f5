"""The code of the manual's recipes, as it is printed."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def sections_of(page):
    text = (DOCS / page).read_text(encoding="utf-8")
    return dict(section.split("\n", 1) for section in re.split(r"^## ", text, flags=re.M)[1:])


def blocks_of(page, section, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", sections_of(page)[section], re.M | re.S)
