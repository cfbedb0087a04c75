"""The increment writes what the full path writes, for random sessions with hooks, subagents and oddities."""

from itertools import count
from random import Random

import pytest
from msgspec.structs import replace

from fleet_memory.agents.observation import Observation, instance_of
from fleet_memory.derive.admit import IdBloomFilter, admit_events, admit_observations
from fleet_memory.derive.attribution import attribute_sessions
from fleet_memory.derive.hooked import admit_attempt
from fleet_memory.derive.increment import Increment
from fleet_memory.derive.ties import mark_stale, tie_session
from fleet_memory.derive.update import attribute_stale
from harness_policy.store.database import scratch_store
from harness_policy.store.sql import scalar, transaction
from harness_policy.times import MINUTE, SECOND
from tests.fleet_memory.derive.histories import REPO, START
from tests.seeds import THOROUGH, some

STATE = (
    "SELECT * EXCLUDE (seq) FROM journal ORDER BY id",
    "FROM observations ORDER BY id",
    "FROM subagents ORDER BY ALL",
)


class Story:
    """Sessions whose transcripts are read late, in any stretches, and whose hooks report in between."""

    def __init__(self, seed):
        self.random, self.now, self._numbers = Random(seed), START, count()
        self._unread, self._read, self._open = [], [], []

    def step(self):
        random, reports, parents = self.random, [], {}
        self.now += random.choice([40 * MINUTE, 20 * MINUTE, *[SECOND] * 12])
        for _ in range(random.randint(1, 5)):
            self.now += random.choice([1, SECOND])
            root, roll = random.choice(["a", "a", "b", "plain", "tied"]), random.random()
            session = random.choice([root, root, f"{root}/sub"])
            if roll < 0.15:
                self._unread.append(
                    self._seen(f"codex:mark:{next(self._numbers)}", "mark", root, mark="user-message")
                )
            elif roll < 0.6 or not self._open:
                reports += self._call(session, root)
            else:
                start = self._open.pop(random.randrange(len(self._open)))
                result = {"type": "tool", "result": random.choice(["ok", "failed"]), "at_us": self.now}
                if number := len(self._read) % 3:
                    sorts = "failed_sorts" if result["result"] == "failed" else "passed_sorts"
                    failures = (f"test:{len(self._open) % 3}",) * (sorts == "failed_sorts")
                    result |= {"check": "pytest", sorts: ("test",), "failures": failures}
                    result |= {"failure_digest": "".join(failures), "checkout": str(number)}
                self._unread.append(replace(start, id=start.id.removeprefix("attempt:"), tokens=3, **result))
        cut = random.choice([len(self._unread)] * 3 + [random.randint(0, len(self._unread))])
        read, self._unread = self._unread[:cut], self._unread[cut:]
        again = self._read[-3:] if random.random() < 0.2 else []
        self._read += read
        parents = {each.session: each.session.partition("/")[0] for each in read if "/" in each.session}
        return again + read, parents, reports

    def _call(self, session, root):
        random = self.random
        number = 0 if random.random() < 0.05 else next(self._numbers)  # A model may use an id again.
        is_script, flags = random.random() < 0.2, random.choice([(), (), ("commit",)])
        call = {"tool": "exec" if is_script else "Bash", "flags": flags, "digest": f"d{self.now}"}
        start = self._seen(f"attempt:codex:c{number}", "attempt", session, **call, paths=("a.py",))
        start.instance = instance_of(self.now, "", number)
        self._unread.append(start)
        self._open.append(start)
        if root == "plain" or random.random() < 0.1:
            return []
        self.now += 1
        hooked = replace(start, session=root, claim="", instance="", at_us=self.now, tool="Bash")
        return [replace(hooked, id=f"attempt:codex:exec-{self.now}") if is_script else hooked]

    def _seen(self, name, kind, session, **fields):
        return Observation(name, kind, self.now, "codex", session, "api", claim="1", repo=REPO, **fields)


def admit(db, id_filter, step, now):
    """Gives the ids of the reports, and whether the increment took the whole step."""
    observations, parents, reports = step
    increment = Increment(observations, parents, reports)
    with transaction(db):
        if id_filter:
            increment.plan(db, id_filter)
        increment.store_links(db)
        admit_observations(db, increment.left, increment.left_parents)
        ids = [increment.named.get(n) or admit_attempt(db, each) for n, each in enumerate(reports)]
        increment.append(db)
        increment.store(db)
        attribute_stale(db, now)
    return ids, not increment.left and len(increment.named) == len(reports)


def state(db):
    return [db.execute(query).fetchall() for query in STATE]


@pytest.mark.slow
@pytest.mark.parametrize("seed", some((1, 3)))
def test_the_increment_equals_the_full_path(seed):
    story, taken, steps = Story(seed), 0, 24 if THOROUGH else 8
    with scratch_store() as quick, scratch_store() as full:
        id_filter = IdBloomFilter(quick)
        for number in range(steps):
            step = story.step()
            for db in (quick, full):
                if number == 0:
                    tie_session(db, "tied", "job", "job#1", story.now)
                if number == steps * 3 // 4:
                    closed = {"id": "end", "kind": "run_event", "type": "closed", "run": "job#1"}
                    admit_events(db, [closed | {"at_us": story.now}])
                if scalar(db, f"SELECT count(*) FROM stale_sessions WHERE due <= {story.now}"):
                    attribute_sessions(db, story.now)
            ids, was_quick = admit(quick, id_filter, step, story.now)
            assert ids == admit(full, None, step, story.now)[0]
            assert state(quick) == state(full), number
            taken += was_quick
        for db in (quick, full):
            mark_stale(db, 'SELECT "session" FROM observations')
            attribute_sessions(db, story.now)
        assert state(quick) == state(full)
    assert taken >= steps // 3


def repeated_calls(seed, steps):
    """An agent whose hook gets no call id repeats two calls. Its file, and the reports, are stored late."""
    random, now, unread, reports = Random(seed), START, [], []
    for number in range(steps):
        now, key = now + SECOND, random.choice("aab")
        start = Observation(f"attempt:x:{key}", "attempt", now, "x", "s", "api", "1", REPO, digest=key)
        start.instance = instance_of(now, "", key)
        unread.append(start)
        reports.append(replace(start, claim="", instance="", at_us=now + 10))
        result = replace(start, id=f"x:{key}", type="tool", result="ok", at_us=now + 20)
        if number in (steps - 1, 0) or random.random() < 0.75:
            cut = len(unread) - random.choice([0, 0, 1, 2])
            yield unread[: max(cut, 0)], {}, reports
            unread, reports = unread[max(cut, 0) :], []
        unread.append(result)
    yield unread, {}, []


@pytest.mark.parametrize("seed", some((1, 2)))
def test_repeated_calls_count_once_each_and_mostly_take_the_increment(seed):
    calls = 12 if THOROUGH else 5
    steps, taken = [*repeated_calls(seed, calls)], 0
    with scratch_store() as quick, scratch_store() as full:
        id_filter, now = IdBloomFilter(quick), START + MINUTE
        for number, step in enumerate(steps):
            ids, was_quick = admit(quick, id_filter, step, now)
            assert ids == admit(full, None, step, now)[0], number
            assert state(quick) == state(full), number
            taken += was_quick
        counts = "SELECT type, count(*) FROM journal WHERE type <> 'opened' GROUP BY ALL ORDER BY ALL"
        assert quick.execute(counts).fetchall() == [("call", calls), ("tool", calls)]
    assert taken > len(steps) / 2
