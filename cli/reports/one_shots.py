"""One-shots, their firings and an answer to `harness ask` in the terminal."""

import sys
from typing import TYPE_CHECKING

from rich.text import Text

from backtest.wording import moment
from cli.output import complain, console, report
from cli.reports.layout import plain_table
from harness_policy.text import counted, printable
from policy_service.features.schedules.records import JobFiring
from policy_service.features.schedules.scheduler import JobStatus

if TYPE_CHECKING:
    from policy_service.workflows.ask import Answer
CITATION_STYLES = {"resolved": "cyan", "invented": "bold red", "unchecked": "yellow"}
_VERDICTS = {"invented": "the record has no such {}", "unchecked": "the answer cites too many to check"}


def print_jobs(jobs: list[JobStatus]) -> None:
    table = plain_table("Name", "Schedule", "Next (UTC)", "Last (UTC)", "Outcome")
    for job in jobs:
        table.add_row(
            f"{job.name} (built in)" if job.built_in else job.name,
            job.schedule or "off",
            "due" if job.due else moment(job.next) if job.next else "-",
            moment(job.last.started) if job.last else "never",
            printable(_outcome(job.last).partition("\n")[0]) if job.last else "-",
        )
    with report() as out:
        out.print(table)


def print_firing(firing: JobFiring, stdout: str, stderr: str) -> None:
    """An agent wrote the output, so it may not steer the terminal."""
    for text, stream in ((stdout, sys.stdout), (stderr, sys.stderr)):
        for line in text.splitlines():
            print(printable(line.expandtabs()), file=stream, flush=True)
    if firing.outcome == "held":
        complain("held", firing.detail)
    else:
        complain(firing.run or firing.name, _outcome(firing))


def _outcome(firing: JobFiring) -> str:
    return f"{firing.outcome}: {firing.detail}" if firing.detail else firing.outcome


def marked_answer(answer: "Answer", indent: str = "") -> Text:
    """Its text, with each citation in the colour of its status."""
    text = Text(indent)
    for piece, citation in answer.pieces():
        text.append(piece.replace("\n", f"\n{indent}"), CITATION_STYLES[citation.status] if citation else "")
        if citation and citation.status != "resolved":
            text.append(f" ({citation.status})", CITATION_STYLES[citation.status])
    return text


def print_answer(answer: "Answer") -> None:
    """The list of citations comes last, and every line of the answer is indented, so none can pass for it."""
    text = marked_answer(answer, indent="  ")
    text.append("\n\nThe answer is cut short here.\n" if answer.truncated else "\n\n")
    cited = {each.id: each for each in answer.citations}.values()
    text.append(f"Answered by {answer.model} in the run {answer.run}, citing ")
    text.append(f"{counted(len(cited), 'id')}:" if cited else "nothing.")
    for each in cited:
        text.append(f"\n{each.status:<10}{printable(each.id)}", CITATION_STYLES[each.status])
        text.append(f"  {printable(each.summary or _VERDICTS[each.status].format(each.kind))}")
    console().print(text, soft_wrap=True)
