"""A service in this process, with no sockets or threads and a clock that the test moves."""

from contextlib import contextmanager
from dataclasses import dataclass

from harness_policy.store.database import open_store
from harness_policy.times import MINUTE, SECOND
from policy_service.api.events import IngestRequest
from policy_service.api.groups import Api
from policy_service.config.home import Home
from policy_service.runtime.service import Service
from policy_service.runtime.workspace import Workspace
from tests.support import START, event, write_events


@dataclass
class Clock:
    now: int = START

    def __call__(self):
        return self.now


@dataclass
class Running:
    service: Service
    clock: Clock

    @property
    def api(self):
        return Api(Workspace.of(self.service))

    def send(self, event_type="tool", **fields):
        """One native event of this moment, a second after the last."""
        self.clock.now += SECOND
        now = event((self.clock.now - START) / SECOND, event_type, **fields)
        path = write_events(self.service.home.state_folder / "sent.jsonl", [now])
        assert self.api.events.ingest(IngestRequest(paths=[str(path)])).admitted == 1

    def wait(self, duration):
        """In steps short enough that every tick is live."""
        end = self.clock.now + duration
        while self.clock.now < end:
            self.clock.now = min(end, self.clock.now + 4 * MINUTE)
            self.service.tick_and_derive()

    def believe_the_clock(self):
        """Let a jump count towards retentions, as a week of service would."""
        with self.service.reading() as db:
            db.execute("DELETE FROM live_ticks")
            db.execute("UPDATE rulesets SET time_us = ?", [self.clock.now])
            db.execute("UPDATE pruning SET first_import_us = ?", [self.clock.now])

    def rows(self, query):
        with self.service.reading() as db:
            return db.execute(query).fetchall()


@contextmanager
def running(folder, clock=None):
    home, clock = Home.at(folder), clock or Clock()
    with open_store(home.store, write=True) as db:
        service = Service(home, db, clock)
        yield Running(service, clock)
        with service.reading() as cursor:
            service.writer.close(cursor)
