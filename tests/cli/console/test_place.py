"""Lines as they are laid out, and where the row of an item that has gone is left."""

import pytest
from rich.console import Console

from cli.console.layout import lay_out
from cli.console.pages.feed import Feed
from cli.console.place import OpenPage
from cli.console.sheet import Column, Printed, Row, Sheet, Table
from cli.output import report

HEIGHT = 20


def lines_of(tables):
    """`Aab Bc` is a table A with the rows a and b, and a table B with the row c."""
    blocks = [Table(title, [Column()], [Row(key, [key]) for key in keys]) for title, *keys in tables.split()]
    return lay_out(Sheet(blocks), 40, Console())


def drawn(place):
    return "".join(line.text.plain.strip() or " " for line in place.lines)


@pytest.mark.parametrize(
    ("before", "item", "after", "shown"),
    [
        ("Aa Bbc", "a", "Bbc", "Aa Bbc"),
        ("Aa Bb Cc", "b", "Aad Ce", "Aad Bb Ce"),
        ("Aa Bb", "b", "Aacd", "Aacd Bb"),
        ("Aabc Bd", "b", "Aac Bd", "Aabc Bd"),
        ("Aabc Bd", "b", "Ae Bd", "Aeb Bd"),
    ],
)
def test_it_stays_under_its_own_heading_until_the_cursor_leaves(before, item, after, shown):
    place = OpenPage(Feed())
    place.show(lines_of(before), HEIGHT)
    place.go(before.index(item), HEIGHT)
    for _ in range(2):
        place.show(lines_of(after), HEIGHT)
        assert (drawn(place), shown[place.cursor], place.row) == (shown, item, None)
    place.next_section(HEIGHT)
    assert drawn(place) == after
    assert place.row


def test_a_long_id_in_a_report_begins_beside_its_label():
    def write():
        with report() as out:
            out.print("Fire  " + "界x" * 5 + "\n\nNext", soft_wrap=True)

    lines = lay_out(Sheet([Printed(write)]), 12, Console())
    assert [line.text.plain for line in lines] == ["Fire  界x界x", "界x界x界x", "", "Next"]
