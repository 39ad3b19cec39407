"""The manual's pages, and the commands that they show."""

import re
from pathlib import Path

TOP = Path(__file__).parent.parent
PAGES = [TOP / "README.md", *sorted(TOP.glob("docs/**/*.md"))]


def commands_in(page):
    blocks = re.findall(r"(?ms)^```(?:sh|console)\n(.*?)^```", page.read_text())
    pattern = r"(?m)^(?:\$ )?((?:[A-Z_]+=\S+ )?(?:pytest|flakedetect|perl)(?: .*)?)$"
    return re.findall(pattern, "".join(blocks))
