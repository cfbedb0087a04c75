"""The two promises, over random events, batches, late imports, removals, reloads, restarts and enforce lists.

The live fires are held equal to `verify`'s replay, and to a naive evaluator fed the journal of each moment.
"""

import json
from contextlib import suppress
from random import Random

import pytest

from aggregates.admission import LiveCursor, admitting, append, remove
from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.schema import FIELDS
from harness_policy.times import MINUTE, SECOND, to_micros
from policy_engine.live.fire_log import logged_fires
from policy_engine.live.holds import end_holds
from policy_engine.live.questions import Question
from policy_engine.live.running import Policy
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText
from policy_engine.verify.replay import verify
from policy_service.runtime.writer import Writer
from tests.policy_engine.reference import (
    AFTER_EVERY_ROW,
    ANSWERS,
    RandomRule,
    random_rows,
    random_streak,
    sees,
)
from tests.seeds import seeds
from tests.support import START, rows_query, rule_text

SHADOW_PERIOD = 4 * MINUTE
NAMES = ("a", "b", "c", "d")


class Crash(Exception):
    pass


class Fleet:
    """Drives a writer, and keeps its own account of what should have fired."""

    def __init__(self, db, random):
        self.db, self.random, self.now = db, random, START + 10 * MINUTE + 7 * SECOND
        self.versions = {name: [self._version(name) for _ in range(2)] for name in NAMES}
        self.served, self.last_fires, self.expected, self.may_restrain = {}, {}, [], set()
        self.rules, self.held, self.known, self.was_active = [], {}, {}, set()
        self.ids, self.asked, self.may_answer = iter(range(10**6)), set(), set()
        self._choose_policy()
        self._start()

    def _version(self, name):
        streak = {"on": "run_event", "aggregates": [random_streak(self.random)]} if name == "d" else {}
        levels = ["notify", "hold", "stop"]
        model = self._eager_answerer() if name == "c" else RandomRule(self.random, levels=levels, **streak)
        file = load_rule(RuleText(path=f"{name}.toml", text=rule_text(model.when, name, **model.keys)))
        return model, file

    def _eager_answerer(self):
        """Few events are calls, so an answer is rare unless the rule matches many of them."""
        rows = sorted(random_rows(self.random, 30), key=lambda each: each["at_us"])
        rows = [each | {"seq": seq} for seq, each in enumerate(rows)]
        while True:
            model = RandomRule(self.random, "call", levels=())
            if len(model.replay(rows, 0, rows[-1]["at_us"])[0]) >= sum(sees("call", r) for r in rows) / 2:
                return model

    def _choose_policy(self):
        random, self.files, entries, enforce, disable = self.random, {}, [], [], []
        for name in random.sample(NAMES, 3):
            (model, file), (_, other) = random.sample(self.versions[name], 2)
            source, silenced = random.choice(["local", "ops"]), random.random() < 0.1
            listing = random.choice(
                [None, name, name, f"{name}@{file.rule.hash[:16]}", f"{name}@{other.rule.hash}"]
            )
            enforce += [listing] * bool(listing)
            disable += [name] * silenced
            entries.append(Entry(source, file, silenced))
            self.files[name] = (model, (name, file.rule.hash), source)
        self.policy = Policy(tuple(entries), tuple(enforce), SHADOW_PERIOD, disable=tuple(disable))
        self._arm()

    def _arm(self):
        """Work out which versions run, and in which mode, as the manual has it."""
        enforce, before, rules = self.policy.enforce, self.rules, {}
        in_force = {version for _, version, mode, _ in before if mode == "active"}

        def is_pinned(version):
            return any("@" in entry and "@".join(version).startswith(entry) for entry in enforce)

        def add(model, version, source, active=False):
            active = active or source == "local" or self.served.get(version, 0) >= SHADOW_PERIOD
            listed = version[0] in enforce or is_pinned(version)
            rules[version] = (model, version, "active" if active else "shadow", listed)
            sources[version] = source

        sources = {}
        for name, (model, version, source) in self.files.items():
            if name not in self.policy.disable:
                add(model, version, source)
                successor_acts = rules[version][2:] == ("active", True)
                for old, (old_model, old_source) in self.known.items():
                    wanted = is_pinned(old) or (old in in_force and name in enforce)
                    if old[0] == name and wanted and not successor_acts:
                        add(old_model, old, source if old == version else old_source, old in self.was_active)
        self.known |= {version: (rules[version][0], source) for version, source in sources.items()}
        self.rules = list(rules.values())
        self.was_active |= {version for _, version, mode, _ in self.rules if mode == "active"}
        self.held = {key: time for key, time in self.held.items() if key[0] in self._entitled()}

    def _entitled(self):
        return {
            version
            for model, version, mode, listed in self.rules
            if mode == "active" and listed and model.keys["level"] in ("hold", "stop")
        }

    def _start(self):
        self.next_tick = -(-self.now // MINUTE) * MINUTE
        self.writer = Writer(self.db, self.policy, lambda: self.now)

    def _journal(self):
        names = ["seq", "live", *FIELDS]
        listed = ", ".join(f'"{name}"' for name in names)
        rows = self.db.execute(f"SELECT time_us, {listed} FROM journal ORDER BY time_us, seq").fetchall()
        return [dict(zip(["at_us", *names], row, strict=True)) for row in rows]

    def _expect(self, history, event, now, seq):
        for model, version, mode, listed in self.rules:
            if not sees(model.on, event):
                continue
            verdict, values = model.evaluate(history, event, now, seq)
            key = model.key(event)
            holds = key and version in self._entitled()
            hold = (version, key, event["run"] if holds and model.keys["level"] == "stop" else "")
            last = self.held.get(hold, 0) if holds else self.last_fires.get((version, key), 0)
            if verdict and now >= last + model.cooldown:
                self.last_fires[version, key] = now
                level = model.keys["level"]
                level = level if listed else "annotate" if level == "advise" else "notify"
                self.expected.append((now, *version, key, values, mode, level))
                if mode == "active" and level in ANSWERS["call"] and event.get("id") in self.asked:
                    self.may_answer.add((event["id"], *version, level))
                if holds:
                    self.held[hold] = now
                    self.may_restrain.add((now, *version, key))

    def wait(self):
        """In steps that end just after each tick, as the service's timer does."""
        end = self.now + self.random.choice([1, 20 * SECOND, 30 * SECOND, MINUTE, 150 * SECOND])
        while self.now < end:
            step = min(end, self.next_tick + 1) - self.now
            self.now += step
            if self.now > self.next_tick:
                self._expect(
                    self._journal(), {"kind": "tick", "type": "tick"}, self.next_tick, AFTER_EVERY_ROW
                )
                self.next_tick += MINUTE
            for _, version, _, _ in self.rules:
                self.served[version] = self.served.get(version, 0) + step
            self._arm()
            self.writer.catch_up(self.db)

    def _append(self, db, fresh_only):
        ages = [0, SECOND, MAX_CLOCK_SKEW, -MINUTE] + [MAX_CLOCK_SKEW + 1, 6 * MINUTE] * (not fresh_only)
        rows = [
            each
            | {"at_us": self.now - self.random.choice(ages), "id": f"e{next(self.ids)}", "ordinal": index}
            for index, each in enumerate(random_rows(self.random, self.random.choice([1, 1, 3, 8])))
        ]
        for each in rows:
            if sees("call", each) and self.random.random() < 0.7:
                self.asked.add(each["id"])
                self.writer.questions[each["id"]] = Question("session")
        append(db, rows_query(), "native", {"rows": json.dumps(rows)})
        return {each["id"] for each in rows if each["at_us"] >= self.now - MAX_CLOCK_SKEW}

    def send(self):
        with admitting(db := LiveCursor(self.db, self.writer)):
            fresh = self._append(db, fresh_only=self.random.random() < 0.6)
        history = self._journal()
        for event in history:
            if event["id"] in fresh:
                assert (event["live"], event["at_us"]) == (True, self.now)
                self._expect(history, event, self.now, event["seq"])

    def fail_to_commit(self):
        with suppress(Crash), admitting(db := LiveCursor(self.db, self.writer)):
            self._append(db, fresh_only=True)
            raise Crash

    def derive_again(self):
        with admitting(db := LiveCursor(self.db, self.writer)):
            remove(db, f"seq % 7 = {self.random.randrange(7)}")

    def clear(self):
        with admitting(db := LiveCursor(self.db, self.writer)):
            standing = self.db.execute("SELECT fire_id FROM holds WHERE ended_us IS NULL").fetchall()
            end_holds(db, [fire for (fire,) in standing], "cleared", self.now)
        self.held.clear()

    def reload(self):
        self._choose_policy()
        self.writer.reload(self.db, self.policy)

    def restart(self):
        self.writer.close(self.db)
        self.now += self.random.choice([0, 90 * SECOND])
        with admitting(self.db):
            self._append(self.db, fresh_only=True)
        if self.random.random() < 0.5:
            self._choose_policy()
        self._start()

    def check_standing_holds(self):
        standing = self.db.execute("SELECT rule, hash FROM holds WHERE ended_us IS NULL").fetchall()
        assert set(standing) <= self._entitled()


@pytest.mark.parametrize("seed", seeds(5))
def test_live_equals_replay_and_only_listed_rules_restrain(db, seed):
    fleet = Fleet(db, random := Random(seed))
    steps = {
        Fleet.send: 10,
        Fleet.wait: 6,
        Fleet.clear: 1,
        Fleet.reload: 1,
        Fleet.restart: 1,
        Fleet.derive_again: 1,
        Fleet.fail_to_commit: 1,
    }
    for step in random.choices(list(steps), list(steps.values()), k=45):
        step(fleet)
        fleet.check_standing_holds()

    fires = logged_fires(db)
    logged = [(to_micros(f.at), f.rule, f.hash, f.target, f.aggregates, f.mode, str(f.level)) for f in fires]
    assert sorted(logged, key=repr) == sorted(fleet.expected, key=repr)
    answers = {(f.event_id, f.rule, f.hash, f.action) for f in fires if f.action in ANSWERS["call"]}
    assert answers == fleet.may_answer
    result = verify(db)
    assert (result.differences, result.unverified, result.fires) == ([], [], len(fires))

    restrained = db.execute("""
        SELECT time_us, rule, hash, target FROM fires
        WHERE id IN (SELECT fire_id FROM holds UNION SELECT fire_id FROM actions WHERE kind <> 'notify')""")
    assert set(restrained.fetchall()) == fleet.may_restrain
    acted = db.execute("SELECT count(*) FROM fires JOIN actions ON id = fire_id WHERE mode = 'shadow'")
    assert acted.fetchall() == [(0,)]
