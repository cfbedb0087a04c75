"""What a Codex call asks for, in each of the shapes that Codex has used."""

import posixpath
import re
import shlex
from typing import Any
from urllib.parse import unquote

from msgspec import structs

from fleet_memory.agents.codex.jobs import Command, Job, joined, key_of
from fleet_memory.agents.codex.lines import Payload
from fleet_memory.agents.codex.script import scan
from fleet_memory.agents.decoding import LineDecoder
from fleet_memory.agents.limits import MAX_REMEMBERED, clipped
from fleet_memory.agents.observation import BadLineError
from fleet_memory.calls.call import Call, Check, ToolCall, listed_commands
from fleet_memory.calls.classify import Classifier, Locate
from fleet_memory.calls.places import Place
from fleet_memory.calls.scrub import CUT
from harness_policy.credentials import is_known_program

_ARGUMENTS = LineDecoder(dict[str, Any])
_SHELL_TOOLS = ("exec_command", "shell", "shell_command", "local_shell", "container.exec")
_SHELLS = ("sh", "bash", "zsh", "dash")
_OPENS_SHELL = re.compile(
    r"(?<![\w.-])(?:(?:ba|z|da|a|k|fi|s|nix-)?sh(?:ell)?|SHELL|su|tmux|screen)(?![\w.-])"
)
_KEYS = re.compile(r"\x1b[\[O][0-9;]*[A-Za-z~]|[\x00-\x08\x0b-\x1f\x7f]")


def request_of(payload: Payload) -> ToolCall:
    return ToolCall(_tool_of(payload), _arguments_of(payload))


def _tool_of(payload: Payload) -> str:
    if payload.type == "local_shell_call":
        return "local_shell"
    if payload.namespace and payload.namespace.startswith("mcp__"):
        return clipped(f"{payload.namespace.rstrip('_')}__{payload.name.lstrip('_')}")
    return clipped(payload.name)


def _arguments_of(payload: Payload) -> dict[str, Any]:
    if payload.action is not None:
        return {"command": payload.action.command, "workdir": payload.action.working_directory}
    if isinstance(payload.arguments, dict):
        return payload.arguments
    text = payload.arguments
    try:
        return _ARGUMENTS.decode(text)[0] if text else {"input": payload.input}
    except BadLineError:  # The model wrote them; the line itself is sound.
        return {"input": text}


def command_text(command: object) -> str:
    """A command given as text or as an argument list, as text."""
    if not isinstance(command, list):
        return command if isinstance(command, str) else ""
    words = [str(word) for word in command]
    if len(words) == 3 and posixpath.basename(words[0]) in _SHELLS and words[1] in ("-c", "-lc"):
        return words[2]
    return "\n".join(words) if words[:1] == ["apply_patch"] else shlex.join(words)


def folder_of(cwd: str | None) -> str:
    """Paginated files give a `file://` URI."""
    return unquote(cwd.removeprefix("file://")) if cwd and cwd.startswith("file://") else cwd or ""


def typed_text(chars: object) -> str:
    """What `write_stdin` types, without keys such as Ctrl-C. Empty for a poll."""
    return _KEYS.sub("", chars.replace("\r", "\n")).strip() if isinstance(chars, str) else ""


def classify_typed(classifier: Classifier, text: str, place: Place, branch: str, into_shell: bool) -> Call:
    """Nothing is kept of what may be the answer to a prompt, since that may be a password."""

    def is_command(line: str) -> bool:
        call = classifier.shell(line, place, branch)
        return (
            bool(call.flags)
            or call.action == "verify"
            or (into_shell and (" " in line or call.action != "exec"))
        )

    lines = text.split("\n")
    first = next(
        (n for n, line in enumerate(lines[:MAX_REMEMBERED]) if is_command(line.strip())), MAX_REMEMBERED
    )
    if first >= len(lines):
        return Call("exec")
    call = classifier.shell("\n".join(lines[first:]), place, branch)
    # A line that starts with no well-known program may be a passphrase.
    commands = listed_commands(
        each if is_known_program(each.partition(" ")[0]) else CUT for each in call.commands
    )
    # An exit code is that of the shell, and not of what was typed.
    checks = tuple(Check(each.name, each.sorts) for each in call.checks)
    return structs.replace(call, zero_passes=False, nonzero_fails=False, commands=commands, checks=checks)


def classify(classifier: Classifier, locate: Locate, request: ToolCall) -> tuple[Call, Job, str]:
    """The call, what to follow of it, and its working folder."""
    tool, arguments = request.tool, request.arguments
    workdir, text = arguments.get("workdir"), arguments.get("input")
    workdir = workdir if isinstance(workdir, str) else ""
    if tool == "exec" and isinstance(text, str):
        return _classify_script(classifier, locate, text)
    place, branch = locate(workdir)
    if tool == "apply_patch" and isinstance(text, str):
        return classifier.patch(text, place), Job(), workdir
    if tool not in _SHELL_TOOLS:
        return classifier.tool(request, place, branch), Job(), workdir
    command = command_text(arguments.get("cmd") or arguments.get("command"))
    if command.startswith("apply_patch") and "*** Begin Patch" in command:
        return classifier.patch(command, place), Job(), workdir
    call = classifier.shell(command, place, branch, locate)
    commands = [Command(key_of(command), call.action == "verify")]
    return call, Job(commands, takes_commands=bool(_OPENS_SHELL.search(command[:4096]))), workdir


def _classify_script(classifier: Classifier, locate: Locate, source: str) -> tuple[Call, Job, str]:
    script = scan(source)
    workdir = script.commands[0][1] if script.commands else ""
    place, branch = locate(workdir)
    job = Job(script=True, computes=script.computes, polled=script.polled[:MAX_REMEMBERED])
    calls = [classifier.patch(patch, locate("")[0]) for patch in script.patches]
    for text, folder in script.commands:
        there, its_branch = locate(folder)
        call = classifier.shell(text, there, its_branch, locate)
        if there.root != place.root and not call.repo:
            call = structs.replace(
                call,
                repo=there.repo,
                checkout=there.checkout,
                branch=its_branch if call.branch is None else call.branch,
            )
        calls.append(call)
        job.commands.append(Command(key_of(text), calls[-1].action == "verify"))
        job.takes_commands |= bool(_OPENS_SHELL.search(text[:4096]))
    calls += [
        classify_typed(classifier, text, place, branch, True)
        for text in map(typed_text, script.typed)
        if text
    ]
    del job.commands[MAX_REMEMBERED:]
    if script.computes:
        job.commands = job.commands or [Command()]
    if calls:
        return joined(calls), job, workdir
    if set(script.tools) == {"write_stdin"}:
        # With no digest, polling again and again does not look like a loop.
        return Call(action="other", digest=""), job, workdir
    action = "exec" if script.computes else "edit" if "apply_patch" in script.tools else "other"
    digest = classifier.tool(ToolCall("exec", {"input": source}), place, branch).digest
    return Call(action=action, digest=digest), job, workdir
