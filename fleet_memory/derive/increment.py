"""An optimisation: admitting what merely goes on at the end of a session, with no search of all history.

It writes the observations and journal rows that `admit_observations`, `admit_attempt` and attribution would,
and leaves to them every session of which that is not certain. Attribution still goes over each session later.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec
from msgspec.structs import asdict, replace

from aggregates.admission import append_events, id_hash
from aggregates.journal import MAX_CLOCK_SKEW
from fleet_memory.agents.observation import Observation, began_at
from fleet_memory.derive.admit import OBSERVATION_SHAPE, IdBloomFilter, note_stale_runs_of
from fleet_memory.derive.continuation import (
    Continuation,
    Event,
    NotPlainError,
    ids_of_calls,
    is_hooked,
    require,
)
from fleet_memory.derive.lookups import repo_aliases
from fleet_memory.derive.namesakes import PLAIN_ID, call_of
from fleet_memory.derive.scripts import IS_PART, IS_SCRIPT, is_part, is_script
from fleet_memory.derive.standing import standings_of
from fleet_memory.derive.tails import Phase, Tail, load_tails, save_tails
from fleet_memory.derive.turn_ends import maybe_hooked
from fleet_memory.settings import IDLE_CLOSE
from harness_policy.store.sql import Database, columns, insert_few, run

_MOST_OBSERVATIONS = 1000
_RECENT = 2 * IDLE_CLOSE
"""Any older observation is in the journal, or attribution has noted it as withheld."""

_STORED_SHAPE = OBSERVATION_SHAPE | {"repo_key": "VARCHAR", "edition": "INTEGER"}
_LINK = dict.fromkeys(("session", "parent", "root"), "VARCHAR")
_NOTE = {"session": "VARCHAR", "since": "BIGINT", "due": "BIGINT"}
_IDS = "(SELECT unnest($ids::JSON::VARCHAR[]))"


class Increment:
    """The plain part of a batch, and what is left of it.

    Inside `admitting`, call `plan` and `store_links`, admit what is left, note any backlog, then call
    `append` and `store`.
    """

    def __init__(
        self, observations: list[Observation], parents: dict[str, str], reports: Sequence[Observation] = ()
    ) -> None:
        """`reports` are the starts that hooks gave."""
        self.left, self.left_parents, self._reports = observations, parents, reports
        self.named: dict[int, str] = {}
        """By its place in `reports`, the event id of each start that is not left."""
        self.judged: set[str] = set()
        """Those of them that the rules have seen already, in their transcripts."""
        self._sessions: list[Continuation] = []
        self._links: list[dict[str, str]] = []
        self._stored: dict[str, Observation] = {}
        self._roots: dict[str, str] = {}

    def plan(self, db: Database, id_filter: IdBloomFilter, *, on_snapshot: bool = False) -> None:
        """It only reads. On a snapshot, outside any turn, the plan is good for its `events` alone."""
        self._db, self._id_filter, self._on_snapshot = db, id_filter, on_snapshot
        if not (self.left or self._reports) or len(self.left) > _MOST_OBSERVATIONS:
            return
        try:
            self._plan(self.left, self.left_parents, self._reports)
        except NotPlainError:
            self._links = []
            return
        plain = {each.tail.session for each in self._sessions}
        self.left = [each for each in self.left if self._roots[each.session] not in plain]
        self.left_parents = {}
        self.judged = {name for each in self._sessions for name in each.judged}
        self.named = {number: name for each in self._sessions for number, name in each.named.items()}

    @property
    def events(self) -> list[Event]:
        """The rows that `append` gives the journal."""
        return [event for each in self._sessions for event in (*each.opened, *each.events)]

    def store_links(self, db: Database) -> None:
        if self._links:
            insert_few(db, "subagents", _LINK, self._links)

    def store(self, db: Database) -> int:
        """Write the observations, and the notes. Gives how many observations were new, plain starts aside."""
        changed = [each for each in self._sessions if each.written]
        if not (written := [seen for each in changed for seen in each.written.values()]):
            return 0
        if replaced := [self._stored[seen.id] for seen in written if seen.id in self._stored]:
            since, ids = min(each.at_us for each in replaced), json.dumps([each.id for each in replaced])
            run(db, f"DELETE FROM observations WHERE at_us >= {since} AND id IN {_IDS}", {"ids": ids})
        rows = [
            asdict(seen)
            | {
                "repo": self._aliases.get(seen.repo, seen.repo),
                "repo_key": seen.repo,
                "edition": self._edition,
            }
            for seen in written
        ]
        insert_few(db, "observations", _STORED_SHAPE, rows)
        note_stale_runs_of(db, self.events)
        if moved := [each.tail for each in changed if each.tail.has_left(self._tails[each.tail.session])]:
            save_tails(db, moved)
        insert_few(db, "stale_sessions", _NOTE, [self._note(each) for each in changed])
        return sum(seen.id not in self._stored and not seen.is_plain_start for seen in written)

    def append(self, db: Database) -> None:
        opened = [event for each in self._sessions for event in each.opened]
        events = [event for each in self._sessions for event in each.events]
        if opened:
            append_events(db, opened, "derived")
        if events:
            append_events(db, events, "transcript")

    def _note(self, session: Continuation) -> dict[str, object]:
        """Due when the run may close, or sooner."""
        touched = {*session.written, *session.released}
        seen = [*session.written.values(), *session.released.values()]
        since = min(each.at_us for each in (*seen, *filter(None, map(self._stored.get, touched))))
        due = min(max(each.at_us for each in seen), session.tail.last_at or since) + IDLE_CLOSE
        return {"session": session.tail.session, "since": since, "due": due}

    def _plan(
        self, observations: list[Observation], parents: dict[str, str], reports: Sequence[Observation]
    ) -> None:
        offered = [*observations, *reports]
        tails = self._find_sessions({each.session for each in offered}, parents)
        self._tails = {root: replace(tail) for root, tail in tails.items()}
        # A transcript is taken in its own order, and a report before the first line that is dated later.
        steps = defaultdict[str, list[tuple[int | None, Observation]]](list)
        for seen in observations:
            steps[self._roots[seen.session]].append((None, seen))
        for number, attempt in sorted(enumerate(reports), key=lambda each: each[1].at_us):
            own = steps[root := self._roots[attempt.session]]
            later = (place for place, (_, seen) in enumerate(own) if seen.at_us > attempt.at_us)
            own.insert(next(later, len(own)), (number, attempt))
            tails[root].hooked = True
        calls = {root: {*ids_of_calls(seen for _, seen in own)} for root, own in steps.items()}
        wanted = Counter(name for names in calls.values() for name in names)
        self._aliases = repo_aliases(self._db)
        taken = self._find_stored(offered, [*wanted])
        if not self._on_snapshot:
            self._id_filter.refresh(self._db)
        repeated = {call_of(name) for name in self._stored if "~" in name}
        unseen = [name for name in wanted if name not in self._stored and call_of(name) not in repeated]
        taken |= self._journalled(unseen).keys()
        taken |= {name for name in wanted if wanted[name] > 1} | maybe_hooked(self._db, observations)
        starts = [each for each in self._stored.values() if each.type == "attempt" and not is_hooked(each)]
        journalled = {each.id: True for each in self._stored.values() if is_hooked(each)} | self._journalled(
            [each.id for each in starts], min((each.at_us for each in starts), default=0)
        )
        for root, own in steps.items():
            stored = {
                name: each for name, each in self._stored.items() if self._roots.get(each.session) == root
            }
            others = {*map(call_of, self._stored.keys() - stored)}
            if tails[root].phase == Phase.UNKNOWN or calls[root] & (taken | others):
                continue
            session = Continuation(tails[root], stored, journalled)
            try:
                for place, seen in own:
                    session.read(seen) if place is None else session.report(place, seen)
                session.attribute(self._aliases)
                require(not self._journalled([each["id"] for each in session.opened]))
            except NotPlainError:
                continue
            standings = standings_of(self._db, root, session.released.values(), self._aliases)
            for event in session.events:
                event["standing"] = standings.get(event["id"], "")
            self._sessions.append(session)

    def _find_sessions(self, sessions: set[str], parents: dict[str, str]) -> dict[str, Tail]:
        """Note each session's root, and give the roots' tails. A new link must lead to a new session."""
        sessions = sessions | {*parents, *parents.values()}
        query = """FROM subagents WHERE list_contains($sessions::JSON::VARCHAR[], "session")
                   OR list_contains($sessions::JSON::VARCHAR[], parent)"""
        links = run(self._db, query, {"sessions": json.dumps([*sessions])}).fetchall()
        stored = {session: parent for session, parent, _ in links}
        self._roots = {session: session for session in sessions} | {each[0]: each[2] for each in links}
        new = {child: parent for child, parent in parents.items() if stored.get(child) != parent}
        for child, parent in new.items():
            require(bool(parent) and parent not in new and child not in (*stored, *stored.values()))
            self._roots[child] = self._roots[parent]
            self._links.append({"session": child, "parent": parent, "root": self._roots[parent]})
        tails = load_tails(self._db, {*self._roots.values(), *new})
        require(all(tails[child].phase == Phase.NEW for child in new))
        return tails

    def _find_stored(self, offered: list[Observation], ids: list[str]) -> set[str]:
        """Fetch the recent observations of the same calls. Gives the ids that are taken by other ones."""
        db, values = self._db, {"ids": json.dumps(ids)}
        self._edition, is_behind, withheld = run(
            db,
            """SELECT edition, (SELECT count(*) FROM stale_sessions WHERE due IS NULL),
                   (SELECT flatten(list(withheld)) FROM session_tails WHERE withheld <> []) FROM reading""",
        ).fetchall()[0]
        began = min(min(each.at_us, began_at(each.instance or str(each.at_us))) for each in offered)
        # What attribution has yet to reach may be of any age.
        since = 0 if is_behind and not self._on_snapshot else began - _RECENT
        select = f"SELECT edition, {columns(OBSERVATION_SHAPE)} FROM (SELECT * REPLACE (repo_key AS repo)"
        rows = run(db, f"{select} FROM observations WHERE at_us >= {since} AND {PLAIN_ID} IN {_IDS})", values)
        found = rows.fetchall()
        if scripted := {each.session for each in offered if is_script(each) or is_part(each)}:
            family = [each for each, root in self._roots.items() if root in map(self._roots.get, scripted)]
            query = f"""{select} FROM observations WHERE at_us >= {began - MAX_CLOCK_SKEW}
                AND list_contains(?::JSON::VARCHAR[], "session") AND ({IS_SCRIPT} OR {IS_PART}))"""
            found += db.execute(query, [json.dumps(family)]).fetchall()
        taken = set()
        for edition, *fields in found:
            seen = msgspec.convert(dict(zip(OBSERVATION_SHAPE, fields, strict=True)), Observation)
            self._stored[seen.id] = seen
            if edition != self._edition:
                taken.add(call_of(seen.id))
        return taken | {call_of(each) for each in withheld or () if each not in self._stored}

    def _journalled(self, ids: list[str], since: int = 0) -> dict[str, bool]:
        """Those of the ids that the journal has, and whether each is live."""
        hashes = [id_hash(each) for each in ids if self._on_snapshot or each in self._id_filter]
        if not hashes:
            return {}
        listed = ", ".join(map(str, hashes))
        after = self._id_filter.absent_until(hashes)
        query = f"""SELECT id_hash, live FROM journal
                    WHERE seq > {after} AND at_us >= {since} AND id_hash IN ({listed})"""
        found = dict(self._db.execute(query).fetchall())
        return {each: found[id_hash(each)] for each in ids if id_hash(each) in found}
