"""The application: six trails of pages, of which one page is shown and kept fresh."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from rich.text import Text
from textual import events, work
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.containers import Container
from textual.widgets import Static
from textual.worker import Worker

from cli.console import bars
from cli.console.dialogs import Confirmation, Help, PromptDialog
from cli.console.layout import detail_of, plain
from cli.console.link import Link
from cli.console.listing import Listing
from cli.console.pages.screens import GO_TO, first_pages, page_at
from cli.console.place import OpenPage
from cli.console.sheet import Action, ChangeKey, Hop, Page, Prompt, Row, Table
from harness_policy.errors import RefusedError
from policy_service.api.groups import Api
from policy_service.api.operation import DeniedError

_NEVER = float("inf")
_REST = 4
"""A page rests this many times as long as it took to load, which leaves the store to others."""
_LONGEST_REST = 10
_SLOWER = 3
"""For the hidden feed, and for a store that no service keeps up to date."""
_SLOW_SECONDS = 5
_NOTICE_SECONDS = 6
_QUIT_SECONDS = 5


class Console(App[None]):
    """The application behind `harness console`."""

    TITLE = "harness console"
    CSS_PATH = "console.tcss"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (140, "-wide")]
    BINDINGS = [
        *(Binding(str(number + 1), f"choose({number})") for number in range(6)),
        Binding("backspace,escape", "return"),
        Binding("g", "go_to"),
        Binding("ctrl+r", "reload"),
        Binding("question_mark", "help"),
        Binding("q,ctrl+c", "quit"),
    ]

    def __init__(self, connect: Callable[[], Api], *, screen: str = "feed", interval: float = 1.5) -> None:
        """`connect` is called for every load, and `interval` is the least time between two of one page."""
        super().__init__()
        self.link = Link(connect)
        self._interval = interval
        self._trails = [[OpenPage(page)] for page in first_pages()]
        self._chosen = [trail[0].page.title.lower() for trail in self._trails].index(screen)
        self._listing = Listing(self.place)
        self._parts = {name: Static(id=name) for name in ("tabs", "crumbs", "detail", "notice", "keys")}
        self._notice, self._notice_ends = Text(), 0.0
        self._detailed: Row | None = None
        self._loads: dict[OpenPage, Worker[None]] = {}
        self._reporting: set[tuple[str, str]] = set()
        self._changing = asyncio.Lock()

    @property
    def trail(self) -> list[OpenPage]:
        return self._trails[self._chosen]

    @property
    def place(self) -> OpenPage:
        return self.trail[-1]

    def compose(self) -> ComposeResult:
        self._parts["tabs"].auto_links = False
        yield self._parts["tabs"]
        yield self._parts["crumbs"]
        yield Container(self._listing, self._parts["detail"], id="body")
        yield self._parts["notice"]
        yield self._parts["keys"]

    def on_mount(self) -> None:
        self.set_interval(self._interval / 3, self._keep_fresh)
        self._arrive()

    def on_key(self, pressed: events.Key) -> None:
        if not self._is_covered and (action := self.place.actions.get(pressed.key)):
            self._act(action)

    def on_listing_changed(self) -> None:
        self._draw_frame()

    def action_choose(self, number: int) -> None:
        if number == self._chosen:
            while len(self.trail) > 1:
                self.trail.pop().page.cancel()
        self._chosen = number
        self._arrive()

    def action_return(self) -> None:
        if len(self.trail) > 1:
            self.trail.pop().page.cancel()
            self._arrive()

    def action_go_to(self) -> None:
        self._act(GO_TO)

    def action_reload(self) -> None:
        self.place.due = 0
        self._keep_fresh()

    def action_help(self) -> None:
        self.push_screen(Help())

    async def action_quit(self) -> None:
        """A change that was asked for gets a moment to finish, and an asked agent a moment to end."""
        ending = [worker for place, worker in self._loads.items() if place.page.cancel()]
        with suppress(TimeoutError):
            async with asyncio.timeout(_QUIT_SECONDS), self._changing:
                await asyncio.gather(*(worker.wait() for worker in ending))
        self.exit()

    @property
    def _is_covered(self) -> bool:
        return len(self.screen_stack) > 1

    @property
    def _is_watched(self) -> bool:
        """No dialog covers the page, and the terminal has not said that it lost the focus."""
        return self.app_focus and not self._is_covered

    def _act(self, action: Action) -> None:
        match action:
            case Hop():
                if action.in_place:
                    self.trail.pop()
                self._open(page_at(action.page))
            case Prompt():
                self.push_screen(PromptDialog(action), self._open)
            case ChangeKey(question=""):
                self._change(action)
                self.place.next_with(action.key, self._listing.size.height)
                self._listing.redraw()
            case ChangeKey():
                self.push_screen(Confirmation(action), partial(self._confirmed, action))

    def _confirmed(self, change: ChangeKey, agreed: bool | None) -> None:
        if agreed:
            self._change(change)

    def _open(self, page: Page | None) -> None:
        if page:
            self.trail.append(OpenPage(page))
            self._arrive()

    def _arrive(self) -> None:
        if self.place.page.live:
            self.place.due = 0
        self._show()
        self._keep_fresh()

    def _keep_fresh(self) -> None:
        """The feed is loaded while it is hidden too, for the count on its tab."""
        for place in {self.place, self._trails[0][0]}:
            is_wanted = place.due <= monotonic() and (self._is_watched or not place.page.tells)
            if is_wanted and place not in self._loads:
                place.began, place.due = monotonic(), _NEVER
                self._loads[place] = self._load(place)
        self._draw_frame()
        self._report_seen()

    @work
    async def _load(self, place: OpenPage) -> None:
        page = place.page
        try:
            place.sheet = await self.link.call(page.load, page.store_use)
            place.error = ""
        except (RefusedError, OSError) as error:
            place.error = str(error)
        del self._loads[place]
        if page.live:
            rest = self._interval * (1 if self.link.served else _SLOWER)
            if not place.error:
                rest = max(rest, min(_REST * (monotonic() - place.began), _LONGEST_REST))
            place.due = min(place.due, monotonic() + rest * (1 if place is self.place else _SLOWER))
        if place is self.place:
            self._show()

    @work
    async def _change(self, change: ChangeKey) -> None:
        """One at a time, so that the later of two verdicts stands."""
        async with self._changing:
            self._say(plain(("Working…", "dim")), _NEVER)
            try:
                await self.link.call(change.call, "write")
                self._say(plain((f"✓ {change.done}", "green")))
            except (RefusedError, OSError) as error:
                self._say(plain((f"Could not {change.label}: {error}", "bold yellow")), 3 * _NOTICE_SECONDS)
        self._trails[0][0].due = 0
        self._arrive()

    def _report_seen(self) -> None:
        place = self.place
        if not self._is_watched or place.error:
            return
        for line in place.lines[place.top : place.top + self._listing.size.height]:
            if line.key and line.row and line.row.when_seen and line.key not in self._reporting:
                self._reporting.add(line.key)
                self._report(line.key, line.row.when_seen)

    @work
    async def _report(self, key: tuple[str, str], seen: Callable[[Api], object]) -> None:
        try:
            await self.link.call(seen, "write")
            self._trails[0][0].due = 0
        except DeniedError:
            return  # Who may not veto is not the operator, and starts no clock.
        except (RefusedError, OSError) as error:
            self._say(plain((f"Could not start the veto window: {error}", "bold yellow")))
        await asyncio.sleep(_REST * self._interval)
        self._reporting.discard(key)

    def _say(self, notice: Text, seconds: float = _NOTICE_SECONDS) -> None:
        self._notice, self._notice_ends = notice, monotonic() + seconds
        self._draw_frame()

    def _show(self) -> None:
        blocks = self.place.sheet.blocks if self.place.sheet else ()
        rows = (row for block in blocks if isinstance(block, Table) for row in block.rows)
        self._parts["detail"].display = any(row.detail for row in rows)
        self._listing.show(self.place)

    def _draw_frame(self) -> None:
        place, width = self.place, self.size.width
        notice = self._notice if monotonic() < self._notice_ends else Text()
        if not notice and place.error and place.sheet:
            notice = plain((f"This is out of date: {place.error}", "yellow"))
        roots = [trail[0] for trail in self._trails]
        texts = {
            "tabs": bars.tab_bar(roots, self._chosen, self._status(), width),
            "crumbs": bars.breadcrumb(self.trail, width),
            "notice": notice,
            "keys": bars.key_bar(place, len(self.trail) > 1, width),
        }
        for name, text in texts.items():
            if self._parts[name].content != text:
                self._parts[name].update(text)
        self._parts["notice"].display = bool(notice)
        if place.row is not self._detailed:
            self._detailed = place.row
            self._parts["detail"].update(detail_of(place.row) if place.row else "", layout=False)

    def _status(self) -> Text:
        feed = self._trails[0][0]
        if feed.error:
            return plain(("✕ no answer" if self.link.served else "✕ no feed", "bold red"))
        if self.link.served is None or (feed in self._loads and monotonic() - feed.began > _SLOW_SECONDS):
            return plain(("… waiting", "yellow"))
        return plain(("● live", "green") if self.link.served else ("○ no service", "yellow"))
