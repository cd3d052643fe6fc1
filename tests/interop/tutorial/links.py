"""Checks that every link in the manual leads to a file and a heading, and that the index lists every page."""

import re
import sys
from pathlib import Path

FENCED = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)
INDEX = Path("docs/README.md")


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yields the file and the anchor of each link that stays within the repository."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path if path else page).resolve(), anchor


def problems(pages):
    for page in pages:
        for path, anchor in links(page):
            if not path.exists():
                yield f"{page}: there is no {path}"
            elif anchor and anchor not in anchors(path):
                yield f"{page}: {path.name} has no heading #{anchor}"
    listed = {path for path, _ in links(INDEX)}
    for page in Path("docs").rglob("*.md"):
        if page != INDEX and page.resolve() not in listed:
            yield f"{INDEX}: {page} is not listed"


pages = [*Path().glob("*.md"), *Path("docs").rglob("*.md"), Path("examples/README.md")]
sys.exit("\n".join(problems(pages)) or None)
