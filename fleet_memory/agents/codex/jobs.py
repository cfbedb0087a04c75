"""Following a Codex call to its end, which may take several outputs, polls and reports."""

import zlib

from msgspec import Struct, structs

from fleet_memory.agents.codex.lines import Output
from fleet_memory.agents.limits import MAX_REMEMBERED
from fleet_memory.calls.call import Call, merge


class Command(Struct, omit_defaults=True, gc=False):
    """One shell command of a call, and how it ended."""

    key: int = 0
    """Recognises the command in a later report without keeping its text; 0 when the text is unknown."""
    verifies: bool = False
    exit_code: int | None = None
    process: str = ""
    """Set while it goes on running after its call returned."""

    def hear(self, output: Output) -> None:
        if self.exit_code is None:
            self.exit_code, self.process = output.exit_code, output.process


class Job(Struct, omit_defaults=True):
    """A call with the commands that it runs: none, one, or for a script any number."""

    commands: list[Command] = []
    script: bool = False
    computes: bool = False
    """Whether the script runs commands that are not written out in it."""
    polled: list[str] = []
    cell: str = ""
    returned: bool = False
    exit_code: int | None = None
    """That of the call itself, apart from its commands."""
    workdir: str = ""
    takes_commands: bool = False
    """Whether it may have opened a shell, so that what is typed into it is a command."""

    def has_run(self) -> bool:
        return self.exit_code == 0 or any(command.exit_code not in (None, -1) for command in self.commands)

    def began_with(self, denial: str) -> bool:
        """Whether the first command was the one denied. A hook's denial ends with the command."""
        named = key_of(denial.rpartition("Command: ")[2].strip())
        return len(self.commands) <= 1 or self.commands[0].key == named

    def lacks_check(self) -> bool:
        """Whether a script has completed without the exit code of one of its verifying commands."""
        return self.exit_code == 0 and any(each.verifies and each.exit_code is None for each in self.commands)

    def is_over(self) -> bool:
        return self.returned and not any(command.process for command in self.commands)

    def overall_code(self, call: Call) -> int | None:
        """Where a script verifies, only its verifying commands count: a grep beside them may well exit 1."""
        if len(self.commands) == 1 and not self.exit_code:
            return self.commands[0].exit_code
        verifying = [command for command in self.commands if command.verifies and call.action == "verify"]
        codes = [command.exit_code for command in verifying or self.commands]
        failure = next(filter(None, codes), None)
        if failure or not codes:
            return failure or self.exit_code
        if self.exit_code and not verifying:
            return self.exit_code
        return None if None in codes else 0

    def hear_printed(self, results: list[Output]) -> None:
        """Pair the results that a script printed with its commands, where the pairing is plain."""
        commands = self.commands
        if len(results) != len(commands):
            if self.polled or len({command.verifies for command in commands}) != 1:
                return
            if self.computes:
                missing = min(len(results), MAX_REMEMBERED) - len(commands)
                commands += [Command(verifies=commands[0].verifies) for _ in range(missing)]
            elif len(commands) == 1:
                results = results[-1:]  # The script polled its own command.
            commands = [command for command in commands if command.exit_code is None]
        for command, result in zip(commands, results, strict=False):
            command.hear(result)

    def unreported(self, key: int) -> Command | None:
        return next((each for each in self.commands if each.key == key and each.exit_code is None), None)


def joined(calls: list[Call]) -> Call:
    """One call for a script, to be judged by `Job.overall_code`, which has an exit code for each command."""
    call = merge(calls)
    if call.action != "verify":
        return call
    verifying = [each for each in calls if each.action == "verify"]
    return structs.replace(
        call,
        zero_passes=all(each.zero_passes for each in verifying),
        nonzero_fails=all(each.nonzero_fails for each in verifying),
    )


def key_of(command: str) -> int:
    return zlib.crc32(command.encode()) + 1
