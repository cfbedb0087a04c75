"""The manual's pages, parsed into their code blocks, links and anchors."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
COOKBOOK = ROOT / "docs/cookbook"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(*languages, pages=PAGES):
    return [
        Block(page, token.map[0] + 1, token.info.strip(), token.content)
        for page in pages
        for token in _tokens(page)
        if token.type == "fence" and token.info.strip() in languages
    ]


def links(page):
    """The targets of links and images, in Markdown or in HTML."""
    found = []
    for block in _tokens(page):
        for token in block.children or [block]:
            found += [token.attrs[key] for key in ("href", "src") if key in token.attrs]
            if token.type.startswith("html_"):
                found += re.findall(r'\b(?:href|src|srcset)="([^"]+)"', token.content)
    return found


def anchors(page):
    """The ids that GitHub gives to the page's headings."""
    tokens = _tokens(page)
    titles = [tokens[at + 1] for at, token in enumerate(tokens) if token.type == "heading_open"]
    texts = ("".join(child.content for child in title.children) for title in titles)
    slugs = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}
