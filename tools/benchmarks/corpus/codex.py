"""A synthetic session as the lines of a Codex rollout."""

import json
from collections.abc import Iterator
from pathlib import Path

from tools.benchmarks.corpus.script import Line, ScriptedCall, SessionScript


class CodexSession:
    """One session, and where Codex would keep it."""

    def __init__(self, script: SessionScript, cwd: str) -> None:
        self._script = script
        self._cwd = cwd
        self._id = script.uuid()
        self._tokens = 0
        self.path = Path(f"codex/sessions/{script.now:%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S}-{self._id}.jsonl")

    def lines(self) -> Iterator[Line]:
        script = self._script
        git = {"branch": "main", "repository_url": f"https://forge.example/acme/{Path(self._cwd).name}.git"}
        yield self._line(
            "session_meta", id=self._id, cwd=self._cwd, cli_version="0.140.0", source="cli", git=git
        )
        for calls in script.turns():
            turn = script.uuid()
            yield self._line("event_msg", type="task_started", turn_id=turn)
            yield self._line("turn_context", turn_id=turn, cwd=self._cwd, model="synthetic")
            yield self._line("event_msg", type="user_message", message=script.prose(150))
            for call in calls:
                yield from self._commentary()
                yield from self._patch(call) if call.kind == "edit" else self._command(call)
                yield self._usage()
            yield self._line("event_msg", type="task_complete", turn_id=turn)

    def _commentary(self) -> Iterator[Line]:
        script = self._script
        if script.random.random() < 0.55:
            yield self._line(
                "response_item", type="reasoning", summary=[], encrypted_content=script.opaque(1400)
            )
        if script.random.random() < 0.4:
            text = script.prose(200)
            yield self._line("event_msg", type="agent_message", message=text)
            content = [{"type": "output_text", "text": text}]
            yield self._line("response_item", type="message", role="assistant", content=content)

    def _command(self, call: ScriptedCall) -> Iterator[Line]:
        script = self._script
        command = call.subject
        if call.kind == "read":
            command = f"sed -n '1,{script.random.randrange(80, 400)}p' {call.subject}"
            script.commands.append(command)
        arguments = {"cmd": command, "workdir": self._cwd, "yield_time_ms": 1000}
        status = f"Process exited with code {int(call.failed)}"
        if script.random.random() < 0.08:
            process = script.random.randrange(10**9)
            yield from self._function(
                "exec_command", arguments, f"Process running with session ID {process}", ""
            )
            yield from self._function("write_stdin", {"session_id": process, "chars": ""}, status, call.text)
        else:
            yield from self._function("exec_command", arguments, status, call.text)

    def _function(self, name: str, arguments: Line, status: str, text: str) -> Iterator[Line]:
        call_id = f"call_{self._script.opaque(24)}"
        yield self._line(
            "response_item", type="function_call", name=name, arguments=json.dumps(arguments), call_id=call_id
        )
        output = f"Chunk ID: {self._script.opaque(6)}\nWall time: 0.2 seconds\n{status}\nOutput:\n{text}"
        yield self._line("response_item", type="function_call_output", call_id=call_id, output=output)

    def _patch(self, call: ScriptedCall) -> Iterator[Line]:
        call_id = f"call_{self._script.opaque(24)}"
        added = call.text.replace("\n", "\n+")
        patch = f"*** Begin Patch\n*** Update File: {call.subject}\n@@\n+{added}\n*** End Patch\n"
        yield self._line(
            "response_item", type="custom_tool_call", call_id=call_id, name="apply_patch", input=patch
        )
        done = f"Exit code: 0\nOutput:\nSuccess. Updated the following files:\nM {call.subject}\n"
        output = "apply_patch verification failed: no such lines" if call.failed else done
        yield self._line("response_item", type="custom_tool_call_output", call_id=call_id, output=output)

    def _usage(self) -> Line:
        used = self._script.random.randrange(200, 5000)
        self._tokens += used
        info = {"total_token_usage": _counts(self._tokens), "last_token_usage": _counts(used)}
        return self._line("event_msg", type="token_count", info={**info, "model_context_window": 258_400})

    def _line(self, line_type: str, **payload: object) -> Line:
        return {"timestamp": self._script.stamp(), "type": line_type, "payload": payload}


def _counts(output: int) -> Line:
    return {
        "input_tokens": 20 * output,
        "cached_input_tokens": 19 * output,
        "output_tokens": output,
        "reasoning_output_tokens": 0,
        "total_tokens": 21 * output,
    }
