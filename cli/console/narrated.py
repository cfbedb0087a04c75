"""The console of the live demo, with the story's latest step above the keys."""

import threading

from rich.text import Text
from textual import events
from textual.message import Message
from textual.widgets import Static

from cli.console.app import Console
from cli.console.pages.screens import first_pages
from cli.console.place import OpenPage
from cli.demo.live import STEPS, DemoStep, LiveDemo, StepName
from harness_policy.errors import RefusedError
from policy_service.rpc.connect import connect

_SCREENS: dict[StepName, str] = {
    "started": "board",
    "shadow": "rules",
    "shadow_fire": "feed",
    "enforced": "rules",
    "stopped": "feed",
}
_YOUR_TURN = " Your turn: on the hold, enter says why and c clears it. 1 to 6 change the screen; q quits."


class Told(Message):
    """The message that the demo has reached a step, or has failed."""

    def __init__(self, news: DemoStep | RefusedError) -> None:
        super().__init__()
        self.news = news


class NarratedConsole(Console):
    """The console of the live demo.

    It turns to the screen that shows each step, unless the audience has pressed a key since the last.
    """

    CSS = "#story { height: auto; padding: 0 1; background: #2b2410; color: #f0d890; }"

    def __init__(self, demo: LiveDemo) -> None:
        self._steps = demo.steps()
        self._first = next(self._steps)
        # Connected once, so that no late call opens the store of a service that has gone.
        api = connect(home=demo.home)
        super().__init__(lambda: api, screen=_SCREENS[self._first.name])
        self._story = Static(_caption(self._first), id="story")
        self._is_exploring = False
        self.failure: RefusedError | None = None

    def on_mount(self) -> None:
        self.mount(self._story, before="#keys")
        threading.Thread(target=self._listen, name="demo story", daemon=True).start()

    async def on_event(self, event: events.Event) -> None:
        self._is_exploring |= isinstance(event, events.Key)
        await super().on_event(event)

    def on_told(self, told: Told) -> None:
        if isinstance(told.news, RefusedError):
            self.failure = told.news
            self.exit()
            return
        self._story.update(_caption(told.news))
        if not self._is_exploring and len(self.screen_stack) == 1:
            self._turn_to(_SCREENS[told.news.name])
        self._is_exploring = False

    def _turn_to(self, screen: str) -> None:
        """Afresh, so that the cursor is on the first row, which is the story's."""
        for number, page in enumerate(first_pages()):
            if page.title.lower() == screen:
                self._trails[number] = [OpenPage(page)]
                self.action_choose(number)

    def _listen(self) -> None:
        try:
            for step in self._steps:
                self.post_message(Told(step))
        except RefusedError as error:
            self.post_message(Told(error))


def _caption(step: DemoStep) -> Text:
    number = STEPS.index(step.name) + 1
    return Text.assemble(
        (f"Demo {number}/{len(STEPS)}  ", "bold"), step.text, _YOUR_TURN * (number == len(STEPS))
    )


def watch(demo: LiveDemo) -> None:
    """Until the audience quits."""
    console = NarratedConsole(demo)
    console.run()
    if console.failure:
        raise console.failure
