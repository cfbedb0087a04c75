"""Cases are blocks of text: an expression, then what compiling it says, with carets under the place."""

from pathlib import Path

from policy_engine.cel.errors import CelError
from policy_engine.cel.program import compile_expression


def blocks(name):
    return (Path(__file__).parent / "cases" / name).read_text(encoding="utf-8").strip().split("\n\n")


def diagnosis(source):
    try:
        remarks = [("warning", found) for found in compile_expression(source, "run_event").warnings]
    except CelError as error:
        remarks = [(error.reason, error)]
    lines = [f"{' ' * at.start}{'^' * (at.end - at.start)}\n{label}: {at.message}" for label, at in remarks]
    return "\n".join([source, *(lines or ["clean"])])
