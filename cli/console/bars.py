"""The lines around the list: tabs, breadcrumb and keys."""

from collections.abc import Iterable, Sequence
from time import monotonic

from rich.text import Text

from cli.console.layout import ACCENT, fitted, plain
from cli.console.place import OpenPage
from harness_policy.text import clipped

_SHORTEST_CRUMB = 16
_KEY_NAMES = {"left_square_bracket": "[", "right_square_bracket": "]"}


def tab_bar(roots: Sequence[OpenPage], chosen: int, status: Text, width: int) -> Text:
    tabs = Text()
    for number, root in enumerate(roots):
        badge = f" ({root.sheet.badge:,})" if root.sheet and root.sheet.badge else ""
        if number == chosen:
            tab = Text.assemble((f" {number + 1} {root.page.title}{badge} ", f"bold #0d1117 on {ACCENT}"))
        else:
            tab = Text.assemble((f" {number + 1} ", ACCENT), root.page.title, (badge, "yellow"), " ")
        tab.apply_meta({"@click": f"app.choose({number})"})
        tabs.append(tab)
    return _spread(tabs, status, width)


def breadcrumb(trail: Sequence[OpenPage], width: int) -> Text:
    """The oldest steps give way first. At the right is the row's number, or a first load's age."""
    place = trail[-1]
    rows = [number for number, line in enumerate(place.lines) if line.row]
    position = f"{rows.index(place.cursor) + 1}/{len(rows)}" if place.row else ""
    if place.began and not (place.sheet or place.error) and (waited := monotonic() - place.began) >= 1:
        position = f"{waited:.0f}s"
    room = width - len(position) - 3
    all_fit = sum(len(each.page.title) + 3 for each in trail) <= room
    longest = room if all_fit else max(width // 5, _SHORTEST_CRUMB)
    earlier = [plain((clipped(each.page.title, longest), "dim")) for each in trail[:-1]]
    own = plain((clipped(place.page.title, max(room - 4, 10)), "bold"))
    separator, skipped = Text.assemble((" › ", "dim")), list[Text]()  # noqa: RUF001
    while (crumbs := separator.join([*skipped, *earlier, own])).cell_len > room and earlier:
        skipped, earlier = [Text.assemble(("…", "dim"))], earlier[1:]
    return _spread(Text(" ") + crumbs, Text.assemble((position, "dim")), width)


def key_bar(place: OpenPage, can_return: bool, width: int) -> Text:
    """It takes a second line before it hides a key."""
    keys = [(_KEY_NAMES.get(key, key), action.label) for key, action in place.actions.items()]
    keys += [("⌫", "back")] * can_return
    always = [("?", "help"), ("q", "quit")]
    own, general = key_hints(keys), key_hints(always)
    if own.cell_len + general.cell_len + 2 <= width:
        return _spread(own, general, width)
    return key_hints([*keys, *always])


def key_hints(keys: Iterable[tuple[str, str]]) -> Text:
    hints = (Text.assemble((key, f"bold {ACCENT}"), f" {label}") for key, label in keys)
    return Text(" ") + Text("  ").join(hints)


def _spread(left: Text, right: Text, width: int) -> Text:
    return Text.assemble(fitted(left, max(width - right.cell_len - 1, 1)), right)
