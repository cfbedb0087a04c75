"""Telling the operator of a fire, through the command and the URLs under `[notify]`."""

import logging
import re
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from pydantic import Field

from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.text import clipped, counted, printable, shell_word
from harness_policy.times import SECOND, to_datetime
from policy_engine.levels import Level
from policy_engine.live.actions import Summary
from policy_engine.live.fire_log import LiveFire
from policy_service.config.settings import Config
from policy_service.config.tables import NotifyConfig
from policy_service.processes.tree import run_command

if TYPE_CHECKING:
    from apprise import NotifyBase

_IN_THE_ENVIRONMENT = ("event", "harness", "host", "state", "message", "hint")
_OF_THE_RULE = ("rule", "level", "declared_level", "fire_id")
_LONGEST_TEXT = 1000
_ZERO_WIDTH_SPACE = "\u200b"


class _Notice(Model):
    """The form of Harness's notify hook, so that one program can serve both. Each text is one line."""

    version: int = 1
    event: Literal["rule_fired", "rule_summary", "memory_digest", "test"]
    harness: str = ""
    host: str = Field(default_factory=socket.gethostname)
    state: str = ""
    message: str
    cause: str = ""
    hint: str
    time: datetime
    rule: str = ""
    level: Level | Literal[""] = ""
    declared_level: Level | Literal[""] = ""
    fire_id: str = ""
    count: int | None = Field(None, exclude_if=lambda count: count is None)


class _Destination(NamedTuple):
    name: str
    key: object
    """The same after a reload that moves it. It may hold a secret."""
    send: Callable[[_Notice], str | None]


def deliver(
    config: Config, fire: LiveFire, reached: set[object] | None = None, summary: Summary | None = None
) -> str | None:
    """Send to every destination at once. Gives why any failed, in words with no secret or agent text.

    Hand the same `reached` to each attempt at one fire, and no destination gets it twice. Keep it in memory.
    With `summary`, `fire` is the last that it covers.
    """
    notice = _summary_of(fire, summary) if summary else _notice_of(fire)
    failures = _send(config.notify, notice, set() if reached is None else reached)
    return "; ".join(f"{name} {why}" for name, why in failures.items() if why) or None


def send_test(config: Config, now: int) -> dict[str, str | None]:
    """For each destination, why it failed, or None."""
    notice = _Notice(
        event="test", message="a test of notifications", hint="harness doctor", time=to_datetime(now)
    )
    return _send(config.notify, notice, set())


def send_digest(config: Config, message: str, now: int) -> dict[str, str | None]:
    """For each destination, why it failed, or None."""
    notice = _Notice(
        event="memory_digest",
        message=printable(message),
        hint="harness facts pending",
        time=to_datetime(now).replace(microsecond=0),
    )
    return _send(config.notify, notice, set())


def check_urls(config: Config) -> None:
    """Refuse a configuration with a URL that Apprise cannot use. Nothing is sent."""
    faults = [
        f'"notify.urls" in policy.toml: Apprise cannot use URL {position}; check its scheme and its parts'
        for position, url in enumerate(config.notify.urls, 1)
        if _plugin_for(url) is None
    ]
    if faults:
        raise RefusedError("\n".join(faults))


def _notice_of(fire: LiveFire) -> _Notice:
    holds = fire.action.holds
    return _Notice(
        event="rule_fired",
        harness=_line(fire.harness),
        state="held" if holds else "",
        message=_line(fire.message or f"{fire.rule} fired on {fire.target}"),
        cause=_line(f"{fire.rule} fired on {fire.target}"),
        hint="harness rules holds" if holds else f"harness rules explain {shell_word(fire.id)}",
        time=fire.at.replace(microsecond=0),
        rule=fire.rule,
        level=fire.level,
        declared_level=fire.declared_level,
        fire_id=fire.id,
    )


def _summary_of(last: LiveFire, summary: Summary) -> _Notice:
    single, since = _notice_of(last), f"{to_datetime(summary.first_us):%Y-%m-%dT%H:%M:%SZ}"
    what = f"{last.rule} fired {counted(summary.fires, 'more time')}, on {counted(summary.targets, 'target')}"
    held = f", {summary.holds:,} with a hold" if summary.holds else ""
    changed = {
        "event": "rule_summary",
        "harness": single.harness if summary.targets == 1 else "",
        "state": "held" if summary.holds else "",
        "message": _line(f"{what}, since {since}{held}. The last: {single.message}"),
        "cause": what,
        "hint": f"harness rules fires --rule {last.rule} --since {since}",
        "count": summary.fires,
    }
    return single.model_copy(update=changed)


def _line(text: str) -> str:
    return clipped(printable(text), _LONGEST_TEXT)


def _send(config: NotifyConfig, notice: _Notice, reached: set[object]) -> dict[str, str | None]:
    destinations = [
        _Destination(f"notify URL {position}", url, partial(_post, url, config.timeout))
        for position, url in enumerate(config.urls, 1)
    ]
    if config.command:
        destinations.insert(0, _Destination("the notify command", config.command, partial(_run, config)))
    due = [each for each in destinations if each.key not in reached]
    with ThreadPoolExecutor(max(len(due), 1), "notify") as pool:
        failures = list(pool.map(lambda each: each.send(notice), due))
    reached.update(each.key for each, why in zip(due, failures, strict=True) if why is None)
    return {each.name: why for each, why in zip(due, failures, strict=True)}


def _run(config: NotifyConfig, notice: _Notice) -> str | None:
    variables = {
        f"HARNESS_NOTIFY_{name.upper()}": printable(getattr(notice, name))
        for name in _IN_THE_ENVIRONMENT + _OF_THE_RULE
    }
    given = f"{notice.model_dump_json()}\n".encode()
    return run_command(config.command, variables, config.timeout / SECOND, given)


def _post(url: str, timeout: int, notice: _Notice) -> str | None:
    import apprise

    plugin = _plugin_for(url)
    if plugin is None:
        return "is not one that Apprise can use"
    about = f"{notice.rule} ({notice.level})" if notice.rule else notice.event
    place = f"{notice.harness} on {notice.host}" if notice.harness else notice.host
    result = apprise.Apprise(plugin).notify(
        title=f"harness-policy: {about}",
        body=_mentioning_nobody(f"{notice.message}\n{place}\n{notice.hint}"),
        notify_type=apprise.NotifyType.WARNING if notice.rule else apprise.NotifyType.INFO,
        body_format=apprise.NotifyFormat.TEXT,
        timeout=timeout / SECOND,
    )
    if result:
        return None
    # Apprise's own words may quote the URL or the answer, so only a status code is taken from them.
    status = re.search(r"error=([1-5][0-9]{2})\b", " ".join(entry.message for entry in result.logs()))
    return f"answered with status {status[1]}" if status else "could not be reached, or refused the message"


def _mentioning_nobody(text: str) -> str:
    """Chat services find `@name`, `<@123>` and `<!channel>` even in plain text. Fire ids stay whole."""
    return re.sub(r"(?<![a-z0-9])@|@(?![0-9a-f]{8}/)|<(?=[!#@])", rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


def _plugin_for(url: str) -> "NotifyBase | None":
    import apprise

    # Its log lines can quote a URL.
    logging.getLogger("apprise").propagate = False
    try:
        return apprise.Apprise.instantiate(url)
    except Exception:  # Each of its many parsers fails in its own way, and may quote the URL.
        return None
