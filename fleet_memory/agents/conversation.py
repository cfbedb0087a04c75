"""What was said and done on a line of a transcript, for a person to read. None of it is ever stored."""

import json
from collections.abc import Mapping
from typing import Literal, NamedTuple

Speaker = Literal["person", "task", "agent", "call", "result", "error", "hook"]
"""`task` is what a subagent was told by its parent, and `error` a result that tells of a failure."""


class Remark(NamedTuple):
    """One prompt, reply, call or result, at its full length."""

    speaker: Speaker
    text: str
    key: str = ""
    """Set where later lines repeat it. It is shown once."""


def call_remark(tool: str, arguments: Mapping[str, object], main: str) -> Remark:
    """`main` is the input that says what the call does, if it has such a one."""
    return Remark("call", f"{tool} {main or json.dumps(arguments, ensure_ascii=False)}")
