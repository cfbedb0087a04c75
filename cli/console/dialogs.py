"""The questions that cover the screen, and the help."""

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from cli.console.bars import key_hints
from cli.console.layout import detail_of, plain
from cli.console.sheet import ChangeKey, Page, Prompt, Row
from harness_policy.errors import RefusedError

_HELP = [
    ("1 to 6", "Go to a screen; again, to its start"),
    ("↑ ↓ j k", "Move; also page up, page down, home and end"),
    ("tab", "Go to the next section"),
    ("enter", "Open what the cursor is on"),
    ("⌫ esc", "Go back one step of the breadcrumb"),
    ("[ ]", "Turn the pages of a long list"),
    ("g", "Go to a node, a fact or a fire by its id"),
    ("r f", "From a fire: its run, and the files that the run touched"),
    ("u n", "Judge a fire useful, or noise"),
    ("c", "Clear a hold"),
    ("p x", "Promote a fact; retract a fact or discard a proposal"),
    ("w", "What happened in a run; how a fact's votes weigh"),
    ("b d", "Backtest a rule; show its definition"),
    ("ctrl+r q", "Load the page again; quit"),
]


class Confirmation(ModalScreen[bool]):
    """A dialog that asks yes or no.

    Enter does not confirm, since it is the key that is pressed without reading.
    """

    BINDINGS = [Binding("y", "dismiss(True)"), Binding("n,escape,backspace,q", "dismiss(False)")]

    def __init__(self, change: ChangeKey) -> None:
        super().__init__()
        self._change = change

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog asking"):
            yield Static(plain(self._change.question))
            yield Static(key_hints([("y", self._change.label), ("n", "cancel")]), classes="hints")


class PromptDialog(ModalScreen[Page | None]):
    """A dialog that asks for one line of text."""

    AUTO_FOCUS = "Input"
    BINDINGS = [Binding("escape", "dismiss(None)")]

    def __init__(self, prompt: Prompt) -> None:
        super().__init__()
        self._prompt = prompt

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog"):
            yield Static(plain((self._prompt.question, "bold")))
            yield Input(placeholder=self._prompt.example)
            yield Static(id="refusal")
            yield Static(key_hints([("enter", self._prompt.label), ("esc", "cancel")]))

    def on_input_submitted(self, submitted: Input.Submitted) -> None:
        if text := submitted.value.strip():
            try:
                self.dismiss(self._prompt.page(text))
            except RefusedError as error:
                self.query_one("#refusal", Static).update(plain((str(error), "yellow")))


class Help(ModalScreen[None]):
    """A dialog that lists the keys."""

    BINDINGS = [Binding("escape,question_mark,q,enter,backspace", "dismiss")]

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog"):
            yield Static(Text("The last line shows the keys for the row that you are on.\n", "bold"))
            yield Static(detail_of(Row("help", [], detail=_HELP)))
            yield Static(key_hints([("esc", "close")]), classes="hints")
