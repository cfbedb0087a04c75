"""Questions to the agent that reads the graph, and its answers."""

from dataclasses import dataclass, field
from threading import Event

from rich.text import Text

from cli.console.pages import facts
from cli.console.sheet import (
    Block,
    Column,
    Hop,
    NodeLink,
    Page,
    Printed,
    Prompt,
    Prose,
    Row,
    Sheet,
    Table,
    empty,
)
from cli.output import report
from cli.reports.one_shots import CITATION_STYLES, marked_answer
from policy_service.api.groups import Api
from policy_service.features.ask import Citation
from policy_service.workflows.ask import Answer, ask

_VERDICTS = {"invented": "the record has no such id", "unchecked": "the answer cites too many to check"}


@dataclass
class Questions(Page):
    """The Ask screen."""

    asked: list["AnswerPage"] = field(default_factory=list)

    title = "Ask"
    store_use = "none"

    def load(self, api: Api) -> Sheet:
        example = "Why did the last nightly run fail?"
        keys = [Prompt("a", "ask", "Ask about your fleet", example, self._new)]
        rows = [
            Row(str(number), [each.text], [Hop("enter", "answer", each)])
            for number, each in enumerate(self.asked)
            if each.answer
        ]
        if not rows:
            return empty(
                "Press a to ask about your fleet.",
                "The one-shot that `[graph] ask_harness` names in policy.toml answers, with tools that only "
                "read. Each id that it cites is checked, and leads into the graph.",
                actions=keys,
            )
        return Sheet([Table("Answered", [Column(fit="end")], rows[::-1])], keys)

    def _new(self, text: str) -> Page:
        self.asked.append(AnswerPage(text))
        return self.asked[-1]


@dataclass
class AnswerPage(Page):
    """The answer to one question."""

    text: str
    answer: Answer | None = None
    _cancelled: Event = field(default_factory=Event)

    title = "answer"
    live = False
    store_use = "none"
    waiting = "Asking… Going back cancels. The other screens work meanwhile."

    def load(self, api: Api) -> Sheet:
        answer = self.answer = self.answer or ask(api, self.text, self._cancelled)
        cited = {each.id: each for each in answer.citations}.values()
        blocks: list[Block] = [
            Prose(self.text, "bold"),
            Printed(lambda: _print_text(answer)),
            Table("Cites", [Column(), Column(fit="middle"), Column(fit="end")], [*map(_citation_row, cited)]),
            Prose(f"Answered by {answer.model} in the run {answer.run}.", "dim"),
        ]
        return Sheet(blocks)

    def cancel(self) -> bool:
        self._cancelled.set()
        return True


def _print_text(answer: Answer) -> None:
    """Behind a bar, so that no line of it can pass for the list of citations."""
    text = marked_answer(answer)
    if answer.truncated:
        text.append("\n\nThe answer is cut short here.", "dim")
    with report() as out:
        for line in text.wrap(out, out.width - 2, overflow="fold"):
            out.print(Text.assemble(("│ ", "dim"), line), soft_wrap=True)


def _citation_row(citation: Citation) -> Row:
    summary = citation.summary or _VERDICTS.get(citation.status, "")
    page = facts.FactPage(citation.id) if citation.kind == "fact" else NodeLink(citation.id)
    hops = [Hop("enter", "hop", page)] if citation.status == "resolved" else []
    return Row(
        citation.id,
        [(citation.status, CITATION_STYLES[citation.status]), citation.id, (summary, "dim")],
        hops,
    )
