"""A hooked session, which calls the service and writes its transcript in the order of the real programs."""

import json
from itertools import count

from harness_policy.times import SECOND, to_datetime, to_micros
from policy_service.api.agents import HookRequest
from policy_service.runtime.followers import catch_up
from tests.fleet_memory.agents.builders import ClaudeCode, Codex
from tests.policy_service.features.hooks.calls import hook_input

_numbers = count()


class Session:
    """`written`: its lines reach the file `before` each hook, are `followed` too, or come `late`."""

    def __init__(self, live, agent, folder, written="before"):
        self.live, self.agent, self.written = live, agent, written
        live.clock.now += SECOND
        start = to_datetime(live.clock.now)
        self.is_codex = agent == "codex"
        self.lines = Codex(start=start) if self.is_codex else ClaudeCode(f"s{next(_numbers)}", start=start)
        self.id = self.lines.session
        self.path = folder / f"{self.id}.jsonl"
        self._on_disk = 0

    def flush(self):
        with self.path.open("ab") as file:
            file.writelines(line + b"\n" for line in self.lines.lines()[self._on_disk :])
        self._on_disk = len(self.lines.records)

    def read(self):
        """As the follower would."""
        self.flush()
        self.live.clock.now = max(self.live.clock.now, to_micros(self.lines.now))
        catch_up(self.live.service, self.path)

    def hook(self, event, **fields):
        if self.written == "followed":
            self.read()
        elif self.written == "before":
            self.flush()
        self.live.clock.now = max(self.live.clock.now, to_micros(self.lines.now)) + SECOND // 10
        given = hook_input(self.agent, event, self.id, transcript_path=str(self.path)) | fields
        return self.live.api.agents.answer_hook(HookRequest(agent=self.agent, input=json.dumps(given)))

    def _write(self):
        self.lines.now = max(self.lines.now, to_datetime(self.live.clock.now))
        return self.lines

    def prompt(self):
        answer = self.hook("UserPromptSubmit", prompt="Fix it")
        self._write().prompt()
        return answer

    def run(self, command, cwd="/w/app", **more):
        lines, asked = self._write(), {"command": command, **more}
        lines.call(*(("exec_command", {"cmd": command}) if self.is_codex else ("Bash", asked)))
        answer = self.hook(
            "PreToolUse", tool_name="Bash", tool_use_id=lines.last_call, tool_input=asked, cwd=cwd
        )
        self.live.clock.now += SECOND // 10
        self._write()
        if self.is_codex:
            lines.output("Command blocked by PreToolUse hook: no") if answer.rule else lines.exited()
        else:
            lines.result("PreToolUse:Bash hook error: no" if answer.rule else "", error=bool(answer.rule))
        return answer

    def stop(self, again=False, tokens=7):
        lines = self._write()
        lines.usage(len(lines.records) * 100, tokens) if self.is_codex else lines.reply(tokens=tokens)
        answer = self.hook("Stop", stop_hook_active=again)
        if self.is_codex:
            lines.item("HookPrompt") if answer.rule else lines.reply()
        else:
            if answer.rule:
                lines.prompt("Stop hook feedback", isMeta=True)
            lines.line("system", subtype="stop_hook_summary")
        return answer


def actions(live, rule="r"):
    return [each for (each,) in live.rows(f"SELECT action FROM fires WHERE rule = '{rule}' ORDER BY seq")]


def assert_verifies(live):
    found = live.api.live.verify()
    assert (found.differences, found.unverified, found.unauthorised, found.ok) == ([], [], [], True)
