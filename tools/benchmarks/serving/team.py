"""A hub's certificate and settings, and simulated members that speak to it as a member's service does."""

import json
import secrets
import socket
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness_policy.errors import RefusedError
from harness_policy.times import SECOND, clock, format_time
from policy_service.config.tables import HubConfig
from policy_service.features.team.messages import Changes, MemberReport
from policy_service.workflows.hub_link import PERIOD_SECONDS, REST_SECONDS, reach
from tools.benchmarks.serving.load import Event

_CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub -days 30 "
    "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE "
    "-out cert.pem -keyout key.pem"
)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def server_table(folder: Path, port: int, names: Sequence[str], before: Sequence[str] = ()) -> dict[str, Any]:
    """`[server]`, with the files that it names. `before` is a program to run openssl under."""
    subprocess.run([*before, *_CERTIFICATE.split()], cwd=folder, check=True, capture_output=True)
    for name in names:
        (folder / f"{name}.token").write_text(secrets.token_hex(32))
    return {
        "listen": f"127.0.0.1:{port}",
        "tls_cert": str(folder / "cert.pem"),
        "tls_key": str(folder / "key.pem"),
        "tokens": {name: {"file": str(folder / f"{name}.token"), "tier": "member"} for name in names},
    }


def hub_table(folder: Path, port: int, name: str, repos: str = "*") -> dict[str, Any]:
    """`[hub]` for a member of the hub in that folder."""
    return {
        "url": f"https://127.0.0.1:{port}",
        "token_file": str(folder / f"{name}.token"),
        "ca_file": str(folder / "cert.pem"),
        "repos": [repos],
    }


@dataclass
class SimulatedMember:
    """It has no journal: its events come due at a steady pace, whether or not the hub keeps up."""

    hub: HubConfig
    events: Sequence[Event]
    behind: list[float] = field(default_factory=list)
    """For each event, the seconds from when it was due until the hub had committed it."""
    refusals: list[str] = field(default_factory=list)

    def run(self, start: int, seconds: float, phase: float) -> None:
        """It gives up when it is `seconds` behind. `phase`, from 0 to 1, keeps members out of step."""
        exchange = reach(self.hub, self.hub.token_file.read_text())
        times = [
            start + round((n + phase) * seconds * SECOND / len(self.events)) for n in range(len(self.events))
        ]
        cursor: str | None = None
        time.sleep(max((start - clock()) / SECOND - PERIOD_SECONDS * (1 + phase), 0))
        while len(self.behind) < len(times) and (now := clock()) < start + 2 * seconds * SECOND:
            due = (
                [n for n in range(len(self.behind), len(times)) if times[n] <= now]
                if cursor is not None
                else []
            )
            lines = "\n".join(json.dumps(self.events[n] | {"at": format_time(times[n])}) for n in due)
            changes = Changes(after=cursor or "", cursor=str(times[due[-1]]), live=lines) if due else None
            try:
                cursor = exchange(MemberReport(clock_us=now, changes=changes)).cursor
                self.behind += [(clock() - times[n]) / SECOND for n in due]
            except RefusedError as error:
                self.refusals.append(str(error))
            time.sleep(max(PERIOD_SECONDS - (clock() - now) / SECOND, REST_SECONDS))
