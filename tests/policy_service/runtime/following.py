"""A service in this process that follows one folder."""

from contextlib import contextmanager
from dataclasses import dataclass

from harness_policy.times import SECOND, to_datetime
from policy_service.runtime.followers import Followers
from tests.fleet_memory.agents.builders import ClaudeCode
from tests.policy_service.runtime.running import Running, running


@dataclass
class Following(Running):
    followers: Followers

    def step(self):
        self.followers.read_recent()
        self.followers.read_backlog()

    def session(self, name, seconds_ago=0):
        return ClaudeCode(name, start=to_datetime(self.clock.now - seconds_ago * SECOND))

    def tools(self, column="live"):
        return [
            each for (each,) in self.rows(f"SELECT {column} FROM journal WHERE type = 'tool' ORDER BY at_us")
        ]


@contextmanager
def following(home, clock=None):
    with running(home, clock) as live:
        yield Following(live.service, live.clock, Followers(live.service))


def follow(*paths):
    return f"[sources]\nfollow = {[str(path) for path in paths]}\n"


def add(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(data)
