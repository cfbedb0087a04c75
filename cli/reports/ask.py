"""An answer in the terminal."""

from rich.text import Text

from cli.output import console
from harness_policy.text import counted, printable
from policy_service.workflows.ask import Answer

_STYLES = {"resolved": "cyan", "invented": "bold red", "unchecked": "yellow"}
_VERDICTS = {"invented": "the record has no such {}", "unchecked": "the answer cites too many to check"}


def print_answer(answer: Answer) -> None:
    """The list of citations comes last, and every line of the answer is indented, so none can pass for it."""
    text = Text("  ")
    for piece, citation in answer.pieces():
        text.append(piece.replace("\n", "\n  "), _STYLES[citation.status] if citation else "")
        if citation and citation.status != "resolved":
            text.append(f" ({citation.status})", _STYLES[citation.status])
    text.append("\n\nThe answer is cut short here.\n" if answer.truncated else "\n\n")
    cited = {each.id: each for each in answer.citations}.values()
    text.append(f"Answered by {answer.model} in the run {answer.run}, citing ")
    text.append(f"{counted(len(cited), 'id')}:" if cited else "nothing.")
    for each in cited:
        text.append(f"\n{each.status:<10}{printable(each.id)}", _STYLES[each.status])
        text.append(f"  {printable(each.summary or _VERDICTS[each.status].format(each.kind))}")
    console().print(text, soft_wrap=True)
