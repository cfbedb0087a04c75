"""Working the console by its keys, and reading what it draws."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial, wraps
from time import monotonic

from cli.console.app import Console
from policy_service.rpc.connect import connect


def in_event_loop(test):
    @wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


class Operator:
    def __init__(self, pilot):
        self.app, self.press, self.resize = pilot.app, pilot.press, pilot.resize_terminal

    @property
    def lines(self):
        shown = (each for each in self.app.screen.query("Listing, Static") if each.display)
        return [strip.text for each in shown for strip in each.render_lines(each.size.region)]

    @property
    def screen(self):
        return "\n".join(" ".join(line.split()) for line in self.lines)

    async def until(self, condition):
        deadline = monotonic() + 60
        while not condition():
            assert monotonic() < deadline, "\n".join(self.lines)
            await asyncio.sleep(0.1)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    async def reloads(self):
        """Returns once the feed has been loaded anew, and whatever that set off has ended."""
        feed, asked = self.app._trails[0][0], monotonic()
        feed.due = 0
        await self.until(lambda: feed.began > asked and not self.app.link.busy)
        await asyncio.sleep(0.2)
        await self.until(lambda: not self.app.link.busy)

    async def choose(self, text):
        """Move down to the first row that has `text`."""

        def distance():
            stops = [line for line in self.app.place.lines[self.app.place.cursor :] if line.key]
            return [number for number, line in enumerate(stops) if line.row and text in line.text.plain]

        await self.until(distance)
        await self.press(*["down"] * distance()[0])

    async def enters(self, text):
        self.app.screen.query_one("Input").value = text
        await self.press("enter")


@asynccontextmanager
async def opened(home, screen="feed", size=(80, 24)):
    app = Console(partial(connect, home=home), screen=screen)
    async with app.run_test(size=size) as pilot:
        operator = Operator(pilot)
        await operator.until(lambda: app.place.sheet)
        yield operator
