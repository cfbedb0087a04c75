"""The checks of a script: what its exit status and its output will show of each."""

from msgspec.structs import replace

from aggregates.schema import MAX_LIST_LENGTH
from fleet_memory.calls.call import Call, Check, digest_of, listed, stash_after
from fleet_memory.calls.shell.parsing.syntax import ShellStep
from fleet_memory.calls.shell.programs.checks import name_of, sorts_of
from fleet_memory.calls.shell.programs.options import split_options
from fleet_memory.calls.shell.programs.wrappers import Invocation
from fleet_memory.calls.shell.status import echoes_status, hides_failures, line_limit, shows_output

_STASHING = {"push": "push", "save": "push", "pop": "pop", "apply": "pop"}


class ScriptChecks:
    """Collects them as the script is followed."""

    def __init__(self) -> None:
        self.checks: list[Check] = []
        self._digests: list[str] = []
        self._with_status = 0
        self._line_limit = 0
        self._hides_failures = False
        self._echoed: list[str] = []
        self._stash = ""

    @property
    def digest(self) -> str:
        return self._digests[0] if len(self._digests) == 1 else digest_of(*self._digests)

    def add(self, invocation: Invocation, digest: str, decides: bool) -> None:
        sorts = sorts_of(invocation)
        # What `timeout` ends may have printed nothing yet.
        is_silent = "test" not in sorts and "timeout" not in invocation.programs
        self.checks.append(Check(name_of(invocation), sorts, decides, is_silent))
        self._digests.append(digest)

    def place(self, steps: list[ShellStep], index: int, first: int) -> None:
        """The checks from `first` on are in the step at `index`."""
        self._with_status += echoes_status(steps, index)
        self._line_limit = line_limit(steps, index) or self._line_limit
        self._hides_failures |= hides_failures(steps, index)
        runs = index == 0 or steps[index - 1].then != "||"
        is_seen = runs and shows_output(steps, index)
        self.checks[first:] = [
            replace(each, decides=each.decides and runs, is_silent=each.is_silent and is_seen)
            for each in self.checks[first:]
        ]

    def hide(self, first: int) -> None:
        """The output of the checks from `first` on goes to a variable."""
        self.checks[first:] = [replace(each, is_silent=False) for each in self.checks[first:]]

    def note(self, invocation: Invocation, may_tell: bool) -> None:
        """Any other command. It `may_tell` of a failure if it runs only after one."""
        if invocation.program == "echo" and not may_tell:
            self._echoed.append(digest_of(" ".join(invocation.arguments).strip()))
        elif invocation[:2] == ("git", "stash"):
            options, operands = split_options(invocation.arguments, ("-m", "--message"))
            verb = operands[0] if operands and invocation.arguments[0] == operands[0] else "push"
            step = "" if options.keys() & {"-h", "--help"} else _STASHING.get(verb, "")
            self._stash = stash_after(self._stash, step, bool(self.checks))

    def onto(self, call: Call) -> Call:
        if not self.checks:
            return replace(call, stash=self._stash) if self._stash else call
        return replace(
            call,
            checks=tuple(self.checks[:MAX_LIST_LENGTH]),
            zero_passes=call.action == "verify" and all(each.decides for each in self.checks),
            echoes_status=self._with_status == len(self.checks),
            line_limit=self._line_limit,
            hides_failures=self._hides_failures,
            echoed=listed(self._echoed),
            stash=self._stash,
        )
