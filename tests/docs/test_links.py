from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, anchors, links


def broken_links(page):
    def resolves(url):
        target = page.parent / unquote(url.path) if url.path else page
        return target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))

    return [link for link in links(page) if not urlsplit(link).scheme and not resolves(urlsplit(link))]


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_relative_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_a_missing_file_picture_or_anchor_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `on` key, again\n\n"
        "[a](#the-on-key-again) [b](page.md#gone) [c](https://cel.dev/#x) ![d](gone.png) `[e](code.md)`\n\n"
        '| Page |\n|---|\n| [f](gone.md) |\n\n<img src="lost.png">\n'
    )
    assert broken_links(page) == ["page.md#gone", "gone.png", "gone.md", "lost.png"]
