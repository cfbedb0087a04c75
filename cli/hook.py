"""`harness-policy hook AGENT`: ask the service, and answer in the agent's dialect.

It runs before every tool call, so it imports only a little of the standard library, and the table of agents.
Agents take exit code 2 as a refusal, and "allow" would skip the user's own permission prompt: no opinion is
no output.
"""

# json, pathlib, contextlib, socket and signal would each add milliseconds to every call.
# ruff: noqa: PTH103, PTH108, PTH110, PTH111, PTH117, PTH118, PTH120, PTH204, SIM105

import _json
import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys
import time

from fleet_memory.agents.agent import AFTER_CALL, HOOK_EVENTS, HookDialect
from fleet_memory.agents.table import CLASSES, agent_named

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

DEADLINE_SECONDS = 10.0
START_SECONDS = 3.0
"""More, for a call that starts the service.

The sum is below the timeout that the installer gives the agent, so this program decides what a delay means.
"""

_ROUTE = b"/harness_policy.v1.RuleService/AnswerHook"
_USAGE = f"usage: harness-policy hook {'|'.join(CLASSES)} [--fail-closed] [--socket PATH]"
_MAX_INPUT_BYTES = 64 * 2**20
_MAX_PROMPT_BYTES = 128 * 2**10
_MAX_DIGITS = 18
_QUIET_SECONDS = 3600
_REFUSED = 2


class _Hook:
    def __init__(self, arguments: list[str]) -> None:
        self._arguments = list(arguments)
        self._agent = next((word for word in arguments if word in CLASSES), "")
        self._dialect = agent_named(self._agent).hook if self._agent else HookDialect()
        self._fail_closed = "--fail-closed" in arguments
        self._socket = ""
        self._event = self._session = ""
        self._fields: dict[str, str] = {}
        self._request: dict[str, object] = {}

    def answer(self) -> int:
        try:
            # A stop under `harness exec` ends this process too, and an agent runs the call of a killed hook.
            _signal.signal(_signal.SIGTERM, _signal.SIG_IGN)
            _signal.signal(_signal.SIGALRM, _time_out)
            _signal.setitimer(_signal.ITIMER_REAL, DEADLINE_SECONDS)
            try:
                reply = self._ask()
            finally:
                _signal.setitimer(_signal.ITIMER_REAL, 0)
        except BaseException as error:
            if not (reply := self._last_known() or {}):
                return self._fail(str(error)[:300] or type(error).__name__)
        if reply.get("level") in ("ask", "deny"):
            return self._print(self._dialect.objection(self._event, reply), reply["for_model"])
        if reply.get("rule"):
            return self._refuse(reply.get("for_model", ""), reply.get("for_user", ""))
        if (briefing := reply.get("briefing")) and not self._keep_advice(briefing):
            self._say(self._dialect.briefing(self._event, briefing))
        if (warning := reply.get("for_user")) and self._is_news():
            self._say(self._dialect.warning(warning))
        return 0

    def _ask(self) -> dict[str, str]:
        """The service's answer."""
        understood = self._read_arguments()
        text = _read_input()
        given = _object_in(text)
        if self._dialect.is_foreign(given) and not self._serve_sender(given):
            return {}
        if (shared := self._dialect.shared_input(given)) is not given:
            text = _encode(shared)
        fields = self._fields = _fields_of(shared)
        self._event, self._session = fields["hook_event_name"], fields.get("session_id", "")
        if self._event == AFTER_CALL:
            return {"briefing": self._take_advice()}
        if self._event not in HOOK_EVENTS:
            return {}
        if not understood:
            raise ValueError(_USAGE)
        self._request = {
            "agent": self._agent,
            "parent_pid": os.getppid(),
            "harness": _variable("HARNESS_NAME"),
            "run": _variable("HARNESS_RUN"),
            "project_folder": _variable(self._dialect.project_variable),
        }
        # No rule reads a prompt, so a large one need not travel.
        whole = self._event != "UserPromptSubmit" or len(text) <= _MAX_PROMPT_BYTES
        text = text if whole else _encode(fields)
        try:
            reply = self._post(text)
        except (FileNotFoundError, ConnectionError):  # Also from a service that is just ending.
            from policy_service.processes.background import start_for_hook

            left = _signal.getitimer(_signal.ITIMER_REAL)[0]
            _signal.setitimer(_signal.ITIMER_REAL, left + START_SECONDS)
            start_for_hook(self._socket)
            reply = self._post(text)
        if not reply.get("for_user"):
            _remove(self._beside_socket("hook-warned"))
        return reply

    def _serve_sender(self, given: "dict[str, Any]") -> bool:
        """Stand in for the sender's own hook, if it has none. No rule can read an unknown program's call."""
        for agent in map(agent_named, CLASSES):
            if agent.hook.claims(given):
                self._agent, self._dialect = agent.name, agent.hook
                file = agent.settings_path()
                return not (file.is_file() and f" hook {agent.name}".encode() in file.read_bytes())
        return False

    def _post(self, text: str) -> dict[str, str]:
        with _Connection(_socket.AF_UNIX) as connection:
            connection.connect(self._socket)
            return connection.post({**self._request, "input": text})

    def _read_arguments(self) -> bool:
        words = [word for word in self._arguments if word != "--fail-closed"]
        if "--socket" in words[:-1]:
            at = words.index("--socket")
            self._socket = words[at + 1]
            del words[at : at + 2]
        self._socket = self._socket or default_socket()
        return words == [self._agent] and bool(self._agent)

    def _last_known(self) -> dict[str, str] | None:
        """A refusal from the holds that the service last wrote down."""
        file = self._beside_socket("holds.json")
        if not self._request or self._event == "Stop" or not os.path.exists(file):
            return None
        from policy_service.runtime.last_holds import hook_refusal

        return hook_refusal(file, self._fields, self._request)

    def _fail(self, cause: str) -> int:
        # To refuse the end of a turn is to send the agent back, again and again while the fault lasts.
        if self._fail_closed and self._event != "Stop":
            reason = f"harness-policy could not check this, and is set to refuse then: {cause}."
            remedy = "Run `harness doctor`, or install the hook without --fail-closed."
            return self._refuse(reason, f"{reason} {remedy}", halts=False)
        if self._is_news():
            note = f"harness-policy is letting work through unchecked: {cause}. Run `harness doctor`."
            self._say(self._dialect.warning(note))
        return 0

    def _refuse(self, for_model: str, for_user: str, halts: bool = True) -> int:
        return self._print(self._dialect.refusal(self._event, for_model, for_user, halts), for_model)

    def _print(self, answer: dict[str, object], for_model: str) -> int:
        if answer and self._say(answer):
            return 0
        _write(2, for_model)
        return _REFUSED

    def _say(self, answer: dict[str, object]) -> bool:
        return _write(1, "\n".join(map(_encode, self._dialect.printed(answer))))

    def _keep_advice(self, advice: str) -> bool:
        """For an agent that takes it only with a result. Failing that, the person is shown it."""
        if self._event != "PreToolUse" or AFTER_CALL not in self._dialect.events:
            return False
        try:
            with open(
                self._advice_file(), "a", encoding="utf-8", errors="replace", opener=_privately
            ) as file:
                file.write(advice + "\n")
        except OSError:
            self._say(self._dialect.warning(advice))
        return True

    def _take_advice(self) -> str:
        taken = f"{self._advice_file()}.{os.getpid()}"
        try:
            os.rename(self._advice_file(), taken)  # noqa: PTH104  Calls may end at once.
            with open(taken, encoding="utf-8", errors="replace") as file:  # noqa: PTH123
                _remove(taken)
                return file.read().strip()
        except OSError:
            return ""

    def _advice_file(self) -> str:
        return self._beside_socket(f"advice-{self._session.encode(errors='replace')[:64].hex()}")

    def _is_news(self) -> bool:
        """A session is told of a fault once, and again after an hour or after the service has answered."""
        marker, session = self._beside_socket("hook-warned"), _encode(self._session[:200]) + "\n"
        try:
            os.makedirs(os.path.dirname(marker), 0o700, exist_ok=True)
            if os.path.exists(marker) and time.time() - os.path.getmtime(marker) > _QUIET_SECONDS:
                _remove(marker)
            with open(marker, "a+", errors="replace", opener=_privately) as file:
                file.seek(0)
                if session in file.readlines():
                    return False
                file.write(session)
        except (OSError, ValueError):
            pass  # As on a full disk. Too many warnings are better than none.
        return True

    def _beside_socket(self, name: str) -> str:
        return os.path.join(os.path.dirname(self._socket), name)


class _Connection(_socket.socket):
    def __enter__(self) -> "_Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def post(self, request: dict[str, object]) -> dict[str, str]:
        """One call in Connect's JSON. With HTTP/1.0 the reply is unchunked, and ends with the stream."""
        body = _encode(request, _json.encode_basestring).encode(errors="replace")
        head = b"POST %s HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/json\r\n" % _ROUTE
        self.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
        head, _, body = b"".join(iter(lambda: self.recv(2**16), b"")).partition(b"\r\n\r\n")
        if not head:
            raise ConnectionError("the service hung up")
        try:
            reply: dict[str, str] = dict(_decode(body.decode()))
        except (ValueError, TypeError):
            raise ValueError("the service's answer cannot be read") from None
        if head.split()[1:2] != [b"200"]:
            raise ValueError(f"the service failed ({reply.get('message', 'no cause given')})")
        return reply


def run_hook(arguments: list[str]) -> int:
    """Returns the exit code."""
    return _Hook(arguments).answer()


def default_socket() -> str:
    """`Home.of_user().socket`, without importing it."""
    if folder := os.environ.get("HARNESS_POLICY_HOME"):
        return os.path.join(os.path.expanduser(folder), "service.sock")
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):
        usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
        state = os.path.expanduser(usual)
    return os.path.join(state, "harness-policy", "service.sock")


def _read_input() -> str:
    with open(0, "rb", closefd=False) as stdin:
        if stdin.isatty():
            raise ValueError(f"the agent's JSON is expected on standard input; {_USAGE}")
        raw = stdin.read(_MAX_INPUT_BYTES + 1)
    if len(raw) > _MAX_INPUT_BYTES:
        raise ValueError(f"the hook's input is larger than {_MAX_INPUT_BYTES >> 20} MiB")
    return raw.decode(errors="replace").removeprefix("\ufeff")


def _object_in(text: str) -> "dict[str, Any]":
    try:
        found = _decode(text)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _fields_of(found: "dict[str, Any]") -> dict[str, str]:
    """The input's short texts: all that is needed to look for a hold."""
    if not isinstance(found.get("hook_event_name"), str):
        raise ValueError("the hook's input is not a JSON object with a hook_event_name")
    return {
        key: value[:4096]
        for key, value in found.items()
        if isinstance(value, str)
        and key in ("hook_event_name", "session_id", "transcript_path", "cwd", "source")
    }


class _Lenient:
    """The options of `json`'s scanner. Strings may hold control characters, and numbers be of any size."""

    strict = False
    object_hook = object_pairs_hook = None

    @staticmethod
    def parse_int(digits: str) -> int | None:
        """As a transcript's numbers are read, since the input may be written again."""
        return int(digits) if len(digits) <= _MAX_DIGITS else None

    @staticmethod
    def parse_float(digits: str) -> float | None:
        return number if abs(number := float(digits)) < float("inf") else None

    parse_constant = parse_float


def _decode(text: str) -> "Any":
    text = text.strip()
    try:
        value, end = _json.make_scanner(_Lenient)(text, 0)  # type: ignore[arg-type]
    except (StopIteration, SystemError):  # The second, since it finds no `json` to take its error from.
        end = -1
    if end != len(text):
        raise ValueError("no JSON")
    return value


def _encode(value: object, quote: "Callable[[str], str]" = _json.encode_basestring_ascii) -> str:
    return "".join(_json.make_encoder(None, str, quote, None, ": ", ", ", False, False, False)(value, 0))


def _variable(name: str) -> str:
    return os.environ.get(name, "").encode(errors="replace").decode()


def _write(descriptor: int, line: str) -> bool:
    """Past Python's buffers, whose failure at exit would change the exit code."""
    try:
        with open(descriptor, "w", encoding="utf-8", errors="replace", closefd=False) as stream:
            stream.write(line + "\n")
    except OSError:
        return False
    return True


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:
        pass


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _time_out(*_: object) -> None:
    raise RuntimeError("no answer came in time")
