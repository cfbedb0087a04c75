"""What a page shows, as plain data. No string here is markup, and `layout` escapes every one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from cli.console.link import Use
from policy_service.api.groups import Api

Cell = str | tuple[str, str]
"""A text, or a text and its Rich style."""


class Page(ABC):
    """A place that the operator can be at."""

    live: ClassVar[bool] = True
    """Whether it is loaded again while it is shown."""
    store_use: ClassVar[Use] = "write"
    """With no service, listing facts settles their clocks, and the board imports what is new."""
    tells: ClassVar[bool] = False
    """Whether loading it starts a veto window."""
    waiting: ClassVar[str] = "Loading…"

    @property
    @abstractmethod
    def title(self) -> str:
        """Its part of the breadcrumb."""

    @abstractmethod
    def load(self, api: Api) -> "Sheet":
        """Runs in a thread of its own."""

    def cancel(self) -> bool:
        """End a load that nobody waits for any more. False if it needs no ending."""
        return False


@dataclass(frozen=True)
class NodeLink:
    """The address of a node's page. `screens.page_at` follows it, so pages can link in circles."""

    node: str
    files: bool = False
    """Whether it leads to the files of a run."""


@dataclass(frozen=True)
class Hop:
    """A key that opens another page."""

    key: str
    label: str
    page: Page | NodeLink
    in_place: bool = False
    """Whether it replaces the page in the breadcrumb, as the next part of a list does."""


@dataclass(frozen=True)
class ChangeKey:
    """A key that changes something through the API."""

    key: str
    label: str
    call: Callable[[Api], object]
    done: str
    question: str = ""
    """If there is one, the operator confirms first. If not, the cursor moves on to the next like row."""


@dataclass(frozen=True)
class Prompt:
    """A key that asks for a text, and opens the page that it names."""

    key: str
    label: str
    question: str
    example: str
    page: Callable[[str], Page]
    """Where the typed text leads. It may refuse the text."""


Action = Hop | ChangeKey | Prompt


@dataclass(frozen=True)
class Row:
    """One item of a table, with its keys."""

    key: str
    """Names the item within its table, from one load to the next."""
    cells: Sequence[Cell]
    """A single cell spans all columns."""
    actions: Sequence[Action] = ()
    detail: Sequence[tuple[str, Cell]] = ()
    """Labelled texts for the pane beside the list."""
    when_seen: Callable[[Api], object] | None = None
    """Called once the row has been in front of the operator."""


@dataclass(frozen=True)
class Column:
    """A column's heading, and how it gives way when room is short."""

    name: str = ""
    fit: Literal["whole", "right", "end", "middle"] = "whole"
    """`end` and `middle` say where its texts are cut when room is short. The others are never cut."""
    from_width: int = 0
    """It is left out of a narrower list."""


@dataclass(frozen=True)
class Table:
    """Rows under a title."""

    title: str
    """Unique in its sheet. A table without rows is not shown."""
    columns: Sequence[Column]
    rows: Sequence[Row]
    note: str = ""
    aligned: bool = False
    """Whether its columns line up with those of the sheet's other aligned tables."""


@dataclass(frozen=True)
class Prose:
    """A paragraph."""

    text: str
    style: str = ""


@dataclass(frozen=True)
class Printed:
    """What a function of `cli.reports` prints, so that the console and the commands say the same."""

    write: Callable[[], None]


Block = Table | Prose | Printed


@dataclass(frozen=True)
class Sheet:
    """All that a page shows, with its keys."""

    blocks: Sequence[Block]
    actions: Sequence[Action] = ()
    """For any row that does not use the same key."""
    badge: int = 0
    """A count to show on the screen's tab."""


def empty(headline: str, *advice: str, actions: Sequence[Action] = ()) -> Sheet:
    return Sheet([Prose(headline, "bold"), *map(Prose, advice)], actions)
