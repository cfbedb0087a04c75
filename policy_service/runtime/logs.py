"""The service's log: one JSON object a line, on standard error or in a file, with no agent text.

Log a fixed sentence, and put what varies in `extra`, as numbers or the product's own words. Arguments of a
message and the text of an exception are never written, since they can quote rows, SQL values and URLs.
"""

import json
import logging
import os
import sys
import threading
import traceback
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import TYPE_CHECKING

from harness_policy.files import privately
from harness_policy.times import SECOND, format_time
from policy_engine.live.holds import ended_holds
from policy_engine.live.running import last_armed

if TYPE_CHECKING:
    from policy_engine.live.engine import Outcome
    from policy_service.runtime.service import Service

_log = logging.getLogger(__name__)

_OWN = ("harness_policy", "aggregates", "policy_engine", "fleet_memory", "backtest", "policy_service", "cli")
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_MOST_FRAMES = 8
MOST_FILE_BYTES = 5 * 2**20
"""A full file takes the place of the one before it."""


class _PrivateFiles(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=privately)


def configure(file: Path | None = None) -> None:
    """Take over the process's logging. Give uvicorn `log_config=None`, so that it adds none of its own."""
    handler: logging.Handler = logging.StreamHandler(sys.stderr)
    if file:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        handler = _PrivateFiles(file, maxBytes=MOST_FILE_BYTES, backupCount=1, delay=True)
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for package in _OWN:
        logging.getLogger(package).setLevel(logging.INFO)
    logging.getLogger("uvicorn.access").disabled = True
    logging.captureWarnings(True)
    # A log that cannot be written would otherwise print the record's arguments.
    logging.raiseExceptions = False
    sys.excepthook = lambda _type, error, _trace: _log.critical("crashed", exc_info=error)
    threading.excepthook = lambda crash: _log.error("thread crashed", exc_info=crash.exc_value)
    sys.unraisablehook = lambda crash: _log.error("clean-up failed", exc_info=crash.exc_value)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": format_time(int(record.created * SECOND)),
            "severity": record.levelname.lower(),
            "logger": record.name,
        }
        if record.name.partition(".")[0] in _OWN and isinstance(record.msg, str):
            line["message"] = record.msg
            line |= {key: value for key, value in vars(record).items() if key not in _NOT_EXTRA | set(line)}
        else:
            line |= {"message": "a library reported a problem", "at": f"{record.module}:{record.lineno}"}
        error = record.exc_info[1] if record.exc_info else record.msg
        if isinstance(error, BaseException):
            line["exception"] = _without_text(error)
        return json.dumps(line, default=lambda value: type(value).__name__)


def _without_text(error: BaseException) -> dict[str, object]:
    frames = [
        f"{frame.f_globals.get('__name__')}:{line}" for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    told: dict[str, object] = {"type": type(error).__name__, "frames": frames[-_MOST_FRAMES:]}
    if isinstance(error, OSError) and isinstance(error.errno, int):
        told["os_error"] = os.strerror(error.errno)
    if error.__cause__:
        told["caused_by"] = type(error.__cause__).__name__
    return told


class RuleLog:
    """Logs fires and the ends of holds by rule and hash. A fire's id holds its event's, so it stays out."""

    def __init__(self, service: "Service") -> None:
        self._service = service
        with service.reading() as db:
            # From the rules' arming, which ends the holds of those withdrawn while no service ran.
            self._since: int = last_armed(db)
        self._logged: set[str] = set()
        service.writer.listeners.append(self._log_fires)

    def log_ended_holds(self) -> None:
        with self._service.reading() as db:
            ended = ended_holds(db, self._since)
        for fire, _, rule, rule_hash, reason in ended:
            if fire not in self._logged:
                _log.info("hold ended", extra={"rule": rule, "hash": rule_hash, "reason": reason})
        if ended:
            self._since = ended[-1][1]
            self._logged = {fire for fire, time, *_ in ended if time == self._since}

    @staticmethod
    def _log_fires(outcome: "Outcome") -> None:
        for fire in outcome.fires:
            _log.info(
                "rule fired", extra=fire.model_dump(include={"rule", "hash", "mode", "level", "action"})
            )
