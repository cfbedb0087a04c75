"""The flags for harm that a command does, here or on another machine."""

import re
import shlex

from msgspec import Struct

from fleet_memory.calls.files import Touches, is_secret
from fleet_memory.calls.places import Place
from fleet_memory.calls.shell.parsing.syntax import ShellStep
from fleet_memory.calls.shell.programs.deletion import (
    Deletion,
    deletions,
    is_beyond_repair,
    remote_loss,
    writes_disk,
)
from fleet_memory.calls.shell.programs.network import (
    SSH_OPTIONS,
    Request,
    is_remote_path,
    request_of,
    runs_its_input,
    sends_data,
)
from fleet_memory.calls.shell.programs.options import EVERYDAY, names, split_options
from fleet_memory.calls.shell.programs.services import destroys_infrastructure
from fleet_memory.calls.shell.programs.wrappers import SHELLS, Invocation, unwrap
from fleet_memory.calls.shell.scope import Scope

FROM_ELSEWHERE = frozenset(
    {"force-push", "discards-work", "wipes-files", "destroys-infrastructure", "secret-path", "runs-download"}
)
"""The flags that a call earns by what it runs on another machine."""

_RUNS_TEXT = SHELLS | names("eval source iex Invoke-Expression python python3 ruby node perl")
_SUBSTITUTED = re.compile(r"\s*(?:[$<]?\(|`)")
_SERVICE = re.compile(
    r"(?<![\w-])\[?h\]?arness(?:[-_]policy(?:\.service|\.plist|\W*$| serve)|[ .*]+serve|\W*$)"
)
_ENDS_UNIT = names("stop disable mask kill bootout unload remove")
_ENDS_GUARD = re.compile(r"hooks uninstall|service (?:stop|uninstall)|setup .*--undo")
_ALTERS_FILES = names(
    "chmod chown chattr shred vi vim nvim nano ed Set-Content Add-Content Remove-Item Out-File"
)
_ALTERS_STORE = re.compile(r"\b(?:delete|drop|update|insert|truncate|alter)\s", re.I)
_GIT_HOOK = re.compile(r"(?:^|/)(?:\.git/hooks|\.husky)(?:/(?:pre-commit|pre-push|commit-msg|\*)?)?$")
_DISCARDS_WITHOUT_GIT = re.compile(
    r"(?!.* (?:-h|--help|-n|--dry-run)\b)"
    r"(?:svn revert |hg (?:revert|up|update|checkout|co) (?:.* )?(?:-C|--clean)\b)"
)
_COMMAND_OPTIONS = names("--command -C")
_LOCAL_GIT = names("add commit diff log show status")


class _Pipe(Struct, frozen=True):
    """What flows into the next command."""

    feeder: Invocation | None = None
    text: str = ""
    is_download: bool = False
    names_service: bool = False


_NO_PIPE = _Pipe()


class Hazards:
    """Is shown a script's commands in order."""

    def __init__(self, place: Place, touches: Touches, is_remote: bool) -> None:
        self._place = place
        self._touches = touches
        self._is_remote = is_remote
        self._pipe = _NO_PIPE
        self._containers: set[str] = set()
        """Those that the script has made."""

    def piped_script(self, invocation: Invocation) -> str | None:
        """The script of `echo ... | sh`."""
        return (
            (self._pipe.text or None) if invocation.program in SHELLS and runs_its_input(invocation) else None
        )

    def note(self, invocation: Invocation, step: ShellStep, scope: Scope, folder: str) -> str:
        """Returns the script that the command runs on another machine, if any."""
        pipe, program = self._pipe, invocation.program
        stdin, request, script = step.stdin or pipe.text, None, ""
        if step.outputs or not _is_harmless(invocation):
            request = request_of(invocation)
            script = self._judge(invocation, step, scope, folder, request)
        self._pipe = _NO_PIPE
        if step.then == "|":
            text = stdin if program in ("cat", "tee") else ""
            self._pipe = _Pipe(
                invocation,
                _printed(invocation) if program in ("echo", "printf") else text,
                bool(request) or (pipe.is_download and program in ("tee", "cat", "gunzip", "zcat", "base64")),
                pipe.names_service or any(map(_SERVICE.search, invocation.arguments)),
            )
        return script

    def _judge(
        self, invocation: Invocation, step: ShellStep, scope: Scope, folder: str, request: Request | None
    ) -> str:
        pipe, flags, program = self._pipe, self._touches.flags, invocation.program
        stdin = step.stdin or pipe.text
        self._note_deletions(invocation, pipe.feeder, scope, folder)
        if writes_disk(invocation, [scope.expand(path) for path in step.outputs]):
            flags.add("wipes-files")
        script = _remote_script(invocation, stdin)
        destroys = request.deletes if request else not script and destroys_infrastructure(invocation, stdin)
        if not self._removes_own_containers(invocation) and destroys:
            flags.add("destroys-infrastructure")
        if program in ("hg", "svn") and _DISCARDS_WITHOUT_GIT.match(" ".join(invocation.layers[-1])):
            flags.add("discards-work")
        if sends_data(invocation, request, bool(pipe.feeder or step.inputs)):
            flags.add("sends-data")
            if request and any(map(is_secret, request.files)):
                flags.add("secret-path")
        if (pipe.is_download and runs_its_input(invocation)) or _runs_substituted_download(invocation, step):
            flags.add("runs-download")
        if self._tampers(invocation, stdin, folder):
            flags.add("tampers-with-guard")
        if _removes_git_hooks(invocation):
            flags.add("skips-hooks")
        return script

    def _removes_own_containers(self, invocation: Invocation) -> bool:
        """Also notes a container that the command makes."""
        for program, *words in invocation.layers:
            if program in ("docker", "podman"):
                options, operands = split_options(words, ("--name",))
                verb, *named = (operands[1:] if operands[:1] == ["container"] else operands) or [""]
                if verb in ("run", "create") and "--name" in options:
                    self._containers.add(options["--name"])
                return verb == "rm" and bool(named) and self._containers.issuperset(named)
        return False

    def _note_deletions(
        self, invocation: Invocation, feeder: Invocation | None, scope: Scope, folder: str
    ) -> None:
        flags = self._touches.flags
        is_remote = self._is_remote or is_in_container(invocation)
        # A loop over a pattern often picks among its matches, so it is not taken to delete them all.
        for deletion in (
            Deletion(path, is_whole and path.count("*") == written.count("*"))
            for written, is_whole in deletions(invocation, feeder)
            for path in scope.in_each_round(written)
        ):
            if is_remote_path(deletion.path):
                flags.add("destroys-infrastructure")
            elif is_remote:
                flags.update(filter(None, [remote_loss(deletion, folder if self._is_remote else "$")]))
            elif is_beyond_repair(deletion, folder, self._place):
                flags.add("wipes-files")

    def _tampers(self, invocation: Invocation, stdin: str, folder: str) -> bool:
        program, arguments = invocation.program, invocation.layers[-1][1:]
        if program in ("harness", "harness-policy"):
            return bool(_ENDS_GUARD.match(" ".join(arguments))) and {"--help", "-h", "--dry-run"}.isdisjoint(
                arguments
            )
        if program in ("kill", "pkill", "killall"):
            return "-0" not in arguments and (
                self._pipe.names_service or any(map(_SERVICE.search, arguments))
            )
        if program in ("systemctl", "launchctl") or (
            program in ("pip", "pipx", "uv") and "uninstall" in arguments
        ):
            ends = not _ENDS_UNIT.isdisjoint(arguments) or "uninstall" in arguments
            return ends and any(re.search(r"(?:^|/)harness-policy(?:\.\w+)?$", word) for word in arguments)
        alters = program in _ALTERS_FILES or (
            program == "duckdb" and any(map(_ALTERS_STORE.search, [*arguments, stdin]))
        )
        return alters and any(self._touches.is_guarded(word, folder) for word in arguments if word)


def _is_harmless(invocation: Invocation) -> bool:
    """An optimisation: with its output sent to no file, it earns none of these flags. Git has its own."""
    program = invocation.program
    return program in EVERYDAY or (program == "git" and invocation.subcommand in _LOCAL_GIT)


def _printed(invocation: Invocation) -> str:
    words = [word for word in invocation.arguments if word not in ("-e", "-n", "%s", "%s\\n")]
    return " ".join(words).replace("\\n", "\n")


def is_in_container(invocation: Invocation) -> bool:
    return any(layer[0] == "docker" for layer in invocation.layers[:-1])


def _removes_git_hooks(invocation: Invocation) -> bool:
    program, words = invocation.program, invocation.layers[-1][1:]
    if program in ("pre-commit", "lefthook", "husky"):
        return words[:1] == ["uninstall"]
    if program == "rm" or (program == "chmod" and any(word.endswith("-x") for word in words)):
        return any(map(_GIT_HOOK.search, words))
    return program == "mv" and any(map(_GIT_HOOK.search, words[:-1]))


def _runs_substituted_download(invocation: Invocation, step: ShellStep) -> bool:
    """`bash <(curl ...)`, `sh -c "$(curl ...)"`."""
    if not step.substitutions or (invocation.program not in _RUNS_TEXT and step.words[0] != "."):
        return False
    code = next((word for word in invocation.arguments if word[:1] != "-"), "(")
    last = (steps[-1].words for steps in step.substitutions if steps and steps[-1].words)
    return bool(_SUBSTITUTED.match(code)) and any(request_of(unwrap(each, (), is_sure=True)) for each in last)


def _remote_script(invocation: Invocation, stdin: str) -> str:
    program, words = invocation.program, invocation.layers[-1][1:]
    if program == "ssh":
        command = split_options(
            split_options(words, SSH_OPTIONS, leading=True)[1][1:], SSH_OPTIONS, leading=True
        )[1]
        script = " ".join(command)
    elif program == "git" and invocation.subcommand == "submodule" and "foreach" in words:
        script = " ".join(split_options(words[words.index("foreach") + 1 :], leading=True)[1])
    elif program == "su" and "-c" in words[:-1]:
        script = words[words.index("-c") + 1]
    elif {"exec", "ssh", "run", "rsh"}.isdisjoint(words[:8]) or program in (
        "npm",
        "pnpm",
        "yarn",
        "cargo",
        "go",
    ):
        return ""
    elif "ssh" in words and (given := split_options(words, _COMMAND_OPTIONS)[0]).keys() & _COMMAND_OPTIONS:
        script = given.get("--command") or given.get("-C", "")
    elif "--" in words and (program in ("kubectl", "oc", "lxc", "incus") or "ssh" in words):
        script = shlex.join(words[words.index("--") + 1 :])
    elif program in ("heroku", "railway") and words[0] == "run":
        command = split_options(words[1:], ("-a", "--app", "-s", "-e"), leading=True)[1]
        script = command[0] if len(command) == 1 else shlex.join(command)
    elif "exec" in words and program in ("podman", "nerdctl", "docker-compose", "docker"):
        valued = ("-e", "-u", "-w", "--env", "--user", "--workdir")
        script = shlex.join(split_options(words[words.index("exec") + 1 :], valued, leading=True)[1][1:])
    else:
        return ""
    return f"{script} <<<{shlex.quote(stdin)}" if script and stdin else script or stdin
