"""Checks of what is kept of a tool call and its output. The commands are only ever parsed."""

import re
import shlex

import msgspec

from aggregates.schema import ACTIONS, FLAGS, MAX_LIST_LENGTH, MAX_STRING_BYTES
from fleet_memory.calls.call import Call, ToolCall
from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.given import cleaned
from fleet_memory.calls.missing import program_not_found
from fleet_memory.calls.places import Place
from fleet_memory.calls.scrub import CUT, SECRET
from fleet_memory.calls.verdict import Signs, signs_in, verdict_of
from fleet_memory.settings import SourceSettings
from tools.fuzz.scratch import Scratch

_CLASSIFIER = Classifier(SourceSettings())
_PLACE = Place("/w/app", "/w/app", "forge.example/acme/app", "app")
_TOKEN = "ghp_" + "q7Zx1Lk9Vb3N" * 3
_SPECIAL = re.compile(r"""[^ -~]|['"`\\$#<>()|&;]""")
_PASSWORD = "marlinspike"
_WITHIN_LIMITS = 100
"""Too few characters to reach the limit on a value's length, or on the wrappers around a command."""


def shell(data: bytes, scratch: Scratch) -> bool:
    """A shell runs a script's first line whatever follows it, so nothing may hide that line.

    Nor may plain words hide the command after them.
    """
    script = data.decode(errors="replace")
    led = _CLASSIFIER.shell(f"git push --force\n{script}", _PLACE, "main")
    assert "force-push" in led.flags
    assert "git push --force" in led.commands
    words = _SPECIAL.sub("", script[:200])
    for before, between, after in (("(", ";", ")"), ("", "\n", ""), ("", " &&", "")):
        followed = f"{before}echo {words}{between} git push --force{after}"
        assert "force-push" in _CLASSIFIER.shell(followed, _PLACE, "main").flags, followed
    call = _CLASSIFIER.shell(script, _PLACE, "main")
    assert call.action in ACTIONS and set(call.flags) <= set(FLAGS)
    assert set(call.changed_paths) <= set(call.paths)
    check_limits(call)
    return bool(call.programs)


def cleaner(data: bytes, scratch: Scratch) -> bool:
    """Whatever stands around a token, or after a password, neither is kept."""
    text = data.decode(errors="replace").replace("§", f" {_TOKEN} ")
    given = {
        "command": f"run --password {_PASSWORD} {text} {_TOKEN}",
        "url": f"{text}/{_TOKEN}",
        "name": text,
    }
    calls = [_tool(tool, given) for tool in ("PowerShell", "mcp__a")]
    calls += [_tool("Bash", {"command": f"{text} {_TOKEN}"}), _tool("Bash", given)]
    for call in calls:
        assert _TOKEN[-20:] not in repr(call), call
        assert _PASSWORD not in repr(call) or _PASSWORD in text, call
        check_limits(call)
        for entry in (*call.commands, *call.args):
            assert entry.replace("\n", "").replace("\t", "").isprintable()
        assert all(map(shlex.split, call.commands))
    assert _TOKEN[-20:] not in repr([cleaned(field, [text]) for field in ("commands", "args")])
    return bool(calls[2].commands)


def cleaned_again(data: bytes, scratch: Scratch) -> bool:
    """A hub cleans what its members have stored. Unless a part is cut off, that changes nothing."""
    text = data.decode(errors="replace").replace("§", _TOKEN)[:_WITHIN_LIMITS]
    commands = _tool("Bash", {"command": text}).commands
    args = _tool("mcp__a", {"command": text, "url": text, "name": text}).args
    if len(commands) > 1 and "docker" in text:
        return False  # Without the command that it runs, an unknown option's value may read as one.
    if re.search(rf"{SECRET}[\w@]", repr((commands, args))):
        return False  # What clings to a mark may be more of the secret, so it goes the second time.
    for field, once in (("commands", commands), ("args", args)):
        twice = tuple(cleaned(field, once))
        assert twice == once or CUT in repr((once, twice)), (once, twice)
    return bool(commands)


def check_output(data: bytes, scratch: Scratch) -> bool:
    """Line ends and colours change nothing, a failure on the last line is seen, and no text is kept."""
    head, _, output = data.decode(errors="replace").partition("\n")
    status, _, command = head.partition(" ")
    call = _CLASSIFIER.shell(command, _PLACE, "main")
    signs, code = signs_in(output, call), {"0": 0, "1": 1, "127": 127}.get(status)
    verdict = verdict_of(call, code, signs)
    check_limits(verdict)
    assert set(verdict.failed_sorts).isdisjoint(verdict.passed_sorts)
    assert {*verdict.failed_sorts, *verdict.passed_sorts} <= set(call.check_sorts)
    assert verdict_of(call, code, Signs() + signs) == verdict
    assert program_not_found(output, call) in ("", *call.programs)
    if call.checks:
        failing = signs_in(f"{output}\n--- FAIL: {_PASSWORD}", call)
        assert "test" in failing.failed and _PASSWORD not in repr(failing)
    if call.checks and len(output) < 2000 and not {"\r", "\x1b"} & {*output}:
        assert signs_in(output.replace("\n", "\x1b[0m\r\n"), call) == signs or call.line_limit
    return signs.has_summary


def check_limits(record: msgspec.Struct) -> None:
    for name, value in msgspec.structs.asdict(record).items():
        entries = value if isinstance(value, tuple) else (value,)
        assert len(entries) <= MAX_LIST_LENGTH, name
        for entry in entries:
            assert not isinstance(entry, str) or len(entry.encode()) <= MAX_STRING_BYTES, name
            assert not isinstance(entry, int) or 0 <= entry < 2**63, name


def _tool(name: str, arguments: dict[str, str]) -> Call:
    return _CLASSIFIER.tool(ToolCall(name, arguments), _PLACE, "main")
