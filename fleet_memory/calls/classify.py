"""From a `ToolCall` to a `Call`. Only a reader's `Locate` and `git checkout NAME` look at the disk, so
that a hook and a transcript give the same call for the same input.
"""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from fleet_memory.calls.call import Call, ToolCall, digest_of, in_order, listed_changes
from fleet_memory.calls.files import UNKNOWN_FOLDER, Touches, in_repo, is_secret, patched_paths, resolve
from fleet_memory.calls.inputs import args_of
from fleet_memory.calls.mcp import tool_destroys_infrastructure
from fleet_memory.calls.places import Place, is_other_checkout, is_within
from fleet_memory.calls.shell.programs.checks import Checks
from fleet_memory.calls.shell.script import Outcome, classify_script
from fleet_memory.calls.weakening import changes_in
from fleet_memory.settings import SourceSettings
from harness_policy.credentials import is_skill

_SHELL_TOOLS = frozenset({"Bash", "bash", "exec_command", "shell", "shell_command", "local_shell", "Monitor"})
_ACTION_OF_TOOL = {
    **dict.fromkeys(("Read", "NotebookRead", "read_file", "view_image"), "read"),
    **dict.fromkeys(("Edit", "MultiEdit", "Write", "NotebookEdit"), "edit"),
    **dict.fromkeys(("Grep", "Glob", "LS", "grep_files", "list_dir"), "search"),
    **dict.fromkeys(("exec", "js", "js_repl"), "exec"),
}
_SPAWNING_TOOLS = ("Agent", "Task", "spawn_agent")
_PATH_KEYS = ("file_path", "notebook_path", "path")
_SKILL_NAME = re.compile(r"[\w.:/-]{1,128}")
_HERE_STRING = re.compile(r"""@(['"])\r?\n.*?(?:\n\1@|\Z)""", re.S)
_ESCAPED_BREAK = re.compile(r"`\r?\n")
_POWERSHELL_ASSIGNMENT = re.compile(r"""\$(?:env:)?(\w++) *+= *+(?=['"\d])""", re.I)
_CACHED_COMMANDS = 8192
_LONGEST_CACHED = 2048

_ENCODER = json.JSONEncoder(sort_keys=True, default=repr, check_circular=False)


Locate = Callable[[str], tuple[Place, str]]
"""From a call's working folder, or "", to its place and branch."""


class Classifier:
    """Works out a call's action, paths, programs and flags. It remembers recent commands."""

    def __init__(self, settings: SourceSettings) -> None:
        self._keeps_text = settings.commands
        self._checks = Checks(settings.verify_commands)
        self._cached = lru_cache(_CACHED_COMMANDS)(classify_script)

    def as_kept(self, call: Call) -> Call:
        """Without its command text, if the operator has turned that off."""
        return call if self._keeps_text else replace(call, commands=(), args=())

    def shell(
        self, command: str | list[str], place: Place, branch: str, locate: Locate | None = None
    ) -> Call:
        """`command` is a script, or the arguments of a process. `locate` follows it into another checkout."""
        return self._script(_script_of(command), place.cwd, place, branch, locate)

    def patch(self, text: str, place: Place) -> Call:
        return self.edit(patched_paths(text), place, text)

    def edit(self, paths: Sequence[str], place: Place, content: object) -> Call:
        """`content` is whatever describes the change."""
        text = content if isinstance(content, str) else _canonical(content)
        touches = Touches(place)
        edited = listed_changes(
            found for path in paths if path for found in touches.edit(path, place.cwd, text)
        )
        digest = digest_of("edit", *(edited or paths), text)
        touches.change_tests(changes_in(paths, content), place.cwd)
        return touches.with_tests(
            Call("edit", digest, edited, (), in_order(touches.flags), changed_paths=edited)
        )

    def tool(self, request: ToolCall, place: Place, branch: str, locate: Locate | None = None) -> Call:
        """Any tool of any agent."""
        name, arguments = request.tool, request.arguments
        if not isinstance(arguments, Mapping):
            arguments = {"input": arguments}
        if name in _SHELL_TOOLS:
            workdir = _text(arguments, "workdir", "working_directory")
            folder = resolve(workdir, place.cwd, place) if workdir else place.cwd
            return self._script(
                _script_of(arguments.get("command") or arguments.get("cmd")), folder, place, branch, locate
            )
        if name == "apply_patch":
            return self.patch(_text(arguments, "input", "patch", "command"), place)
        if name == "PowerShell":  # A plain command reads the same in both shells.
            script = _text(arguments, "command")
            script = _ESCAPED_BREAK.sub(" ", _HERE_STRING.sub("''", script)).replace("\\", "/")
            script = _POWERSHELL_ASSIGNMENT.sub(r"\1=", script)
            return self._script(script.replace("$env:", "$"), place.cwd, place, branch, locate)
        return replace(self._other(name, arguments, place), args=args_of(arguments))

    def _other(self, name: str, arguments: Mapping[str, object], place: Place) -> Call:
        if name == "Skill" and _SKILL_NAME.fullmatch(skill := _text(arguments, "skill")):
            programs = (f"skill:{skill}",) if is_skill(skill) else ()
            return Call("other", digest_of(name, _canonical(arguments)), programs=programs)
        if tool_destroys_infrastructure(name, arguments):
            return Call("other", digest_of(name, _canonical(arguments)), flags=("destroys-infrastructure",))
        if name in _SPAWNING_TOOLS:
            return Call("other", digest_of(name, _canonical(arguments)), programs=("agent:subagent",))
        action = _ACTION_OF_TOOL.get(name, "other")
        path = _text(arguments, *_PATH_KEYS) if action != "other" else ""
        flags = (
            ("secret-path",) if action == "search" and is_secret(_text(arguments, "glob", "include")) else ()
        )
        if not path:
            return Call(action, digest_of(name, _canonical(arguments)), flags=flags)
        rest = {key: value for key, value in arguments.items() if key not in _PATH_KEYS}
        if action == "edit":
            return self.edit([path], place, rest)
        touches = Touches(place)
        paths = touches.read(path, place.cwd)
        digest = digest_of(name, paths[0] if paths else path, _canonical(rest))
        return Call(
            action, digest, tuple(paths) if action == "read" else (), (), in_order({*touches.flags, *flags})
        )

    def _script(self, script: str, folder: str, place: Place, branch: str, locate: Locate | None) -> Call:
        """A call that changes files of its own checkout acts there, wherever else it goes."""
        call, acts_in = self._outcome(script, folder, place, branch)
        if acts_in == UNKNOWN_FOLDER:
            return replace(call, checkout="unknown")
        if locate is None or acts_in == place.cwd or not acts_in.startswith("/"):
            return call
        there, its_branch = locate(acts_in)
        for root, source in call.worktrees:
            if is_within(acts_in, root):
                there = replace(locate(source)[0], cwd=acts_in, root=root)
        if not is_other_checkout(there, place):
            return call
        moved = self._outcome(script, folder, there, its_branch).call
        if there.repo == place.repo and "wipes-files" not in moved.flags:  # A worktree is not outside.
            call = replace(call, flags=in_order(set(call.flags) - {"wipes-files"}))
        if call.changed_paths and in_repo(there.root, place) is None:
            return replace(call, flags=_with_default_branch(call, moved))
        return replace(
            call,
            repo=there.repo,
            checkout=there.checkout,
            written_tests=moved.written_tests,
            weakened_test=moved.weakened_test,
            branch=its_branch if moved.branch is None else moved.branch,
            paths=moved.paths,
            changed_paths=moved.changed_paths,
            flags=_with_default_branch(call, moved),
            switches=moved.switches,
            check_folder=moved.check_folder,
        )

    def _outcome(self, script: str, folder: str, place: Place, branch: str) -> Outcome:
        is_settled = len(script) <= _LONGEST_CACHED and "checkout" not in script  # That asks the disk.
        classify = self._cached if is_settled else classify_script
        return classify(script, folder, place, branch, self._checks)


def _with_default_branch(call: Call, moved: Call) -> tuple[str, ...]:
    """Only the other checkout knows whether its branch is the default."""
    return in_order({*call.flags, *{"pushes-default"}.intersection(moved.flags)})


def _script_of(command: object) -> str:
    if not isinstance(command, list):
        return command if isinstance(command, str) else ""
    words = [word for word in command if isinstance(word, str)]
    if len(words) == 3 and words[0].rpartition("/")[2] in ("bash", "zsh", "sh") and words[1] in ("-c", "-lc"):
        return words[2]  # The agent's own shell is no part of the work.
    return shlex.join(words)


def _text(arguments: Mapping[str, object], *keys: str) -> str:
    for key in keys:
        value = arguments.get(key)
        if value and isinstance(value, str):
            return value
    return ""


def _canonical(value: object) -> str:
    try:
        return _ENCODER.encode(value)
    except (RecursionError, TypeError, ValueError):
        return ""
