"""A hub's side of the exchange with its members, and what it knows of each."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import NamedTuple
from weakref import WeakKeyDictionary

from aggregates.admission import admitting
from fleet_memory.derive.forwarded import admit_forwarded
from harness_policy.store.sql import Database, columns, insert_few, run, transaction
from harness_policy.times import SECOND
from policy_engine.levels import Level
from policy_engine.live.fire_views import record_later_verdict
from policy_engine.live.holds import StandingHold, end_holds, late_stops
from policy_engine.live.hub_holds import cleared_among
from policy_engine.live.member_fires import add_member_fires
from policy_engine.live.running import served_versions
from policy_service.features.team.incoming import Incoming, Sender
from policy_service.features.team.messages import Changes, HubReply, MemberReport
from policy_service.features.team.names import at_home, run_at_home
from policy_service.runtime.intake import SharedWrites
from policy_service.runtime.service import Service

_LEAST_OFFSET = 30 * SECOND
"""Less than this may be the network's delay, and following that would reorder a member's events."""
_CROWDED_SECONDS = 0.2
_TURN_SECONDS = 1.0
"""Then the member gets its reply, which may bring a hold, and offers its changes again."""


@dataclass(frozen=True)
class KnownMember:
    """A member as of its latest report."""

    machine: str
    cursor: str = ""
    offset_us: int = 0
    seen_us: int = 0
    waiting: int = 0
    lacks: list[str] = field(default_factory=list)
    extra: int = 0
    rejected: int = 0


_SHAPE = {"machine": "VARCHAR", "cursor": "VARCHAR", "lacks": "VARCHAR[]"} | dict.fromkeys(
    ("offset_us", "seen_us", "waiting", "extra", "rejected"), "BIGINT"
)


def stored_members(db: Database) -> dict[str, KnownMember]:
    rows = db.execute(f"SELECT {columns(_SHAPE)} FROM team_members").fetchall()
    return {row[0]: KnownMember(**dict(zip(_SHAPE, row, strict=True))) for row in rows}


class _Offer(NamedTuple):
    member: KnownMember
    changes: Changes
    incoming: Incoming


class _Published(NamedTuple):
    """What replies are made of, read once for all members after each commit."""

    commits: int
    holds: dict[str, list[StandingHold]]
    rules: str
    served: str


class Hub:
    """Takes the reports of a service's members, and answers them."""

    def __init__(self, service: Service) -> None:
        self._service = service
        with service.reading() as db:
            self.members = stored_members(db)
        self._writes = SharedWrites(service.writing_often, self._store, _CROWDED_SECONDS)
        self._catching_up = Lock()
        self._published, self._publishing = _Published(-1, {}, "", ""), Lock()

    def exchange(self, machine: str, report: MemberReport) -> HubReply:
        """It returns once the changes, and the fires that they gave, are durable."""
        service, now = self._service, self._service.clock()
        known = self.members.get(machine) or KnownMember(machine)
        measured = now - report.clock_us
        offset = next(
            each for each in (0, known.offset_us, measured) if abs(each - measured) <= _LEAST_OFFSET
        )
        member = replace(
            known,
            offset_us=offset,
            seen_us=now,
            waiting=report.waiting,
            lacks=report.lacks,
            extra=report.extra,
        )
        # A report that was held up looks like a clock that is behind, so a new offset must be seen twice.
        if report.changes and offset == known.offset_us:
            member = self._take(member, report.changes)
        self.members[machine] = member
        if cleared := {hold.fire_id for hold in self._current().holds.get(machine, ())} & {*report.cleared}:
            with service.writing() as db, admitting(db):
                end_holds(db, cleared, "cleared", service.writer.now)
        return self._reply(member, report.holding)

    def _take(self, member: KnownMember, changes: Changes) -> KnownMember:
        """Those that are catching up take turns, or a team that joins at once would stall its live events."""
        service = self._service
        with ExitStack() as turn:
            if member.waiting:
                if not self._catching_up.acquire(timeout=_TURN_SECONDS):
                    return member
                turn.callback(self._catching_up.release)
            sender = Sender(member.machine, member.offset_us, member.seen_us)
            incoming = sender.read(changes, service.writing, service.config.sources.commands)
            return self._writes.do(_Offer(member, changes, incoming))

    def _reply(self, member: KnownMember, holding: Sequence[str]) -> HubReply:
        published, cleared = self._current(), set[str]()
        holds = published.holds.get(member.machine, [])
        if ended := {*holding} - {hold.fire_id for hold in holds}:
            with self._service.reading() as db:
                cleared = cleared_among(db, ended, member.machine)
        return HubReply(
            machine=member.machine,
            cursor=member.cursor,
            holds=holds,
            cleared=sorted(cleared),
            rules=published.rules,
            served=published.served,
            offset_us=member.offset_us,
            rejected=member.rejected,
        )

    def _store(self, db: Database, offers: Sequence[_Offer]) -> list[KnownMember]:
        members, taken = stored_members(db), dict[str, Incoming]()
        for member, changes, incoming in offers:
            stored = members.setdefault(member.machine, KnownMember(member.machine))
            if stored.cursor == changes.after and member.machine not in taken:
                taken[member.machine] = incoming
                rejected = stored.rejected + incoming.rejected
                members[member.machine] = replace(member, cursor=changes.cursor, rejected=rejected)
        if taken:
            self._admit(db, list(taken.values()))
            run(db, "DELETE FROM team_members WHERE list_contains($names, machine)", {"names": list(taken)})
            insert_few(db, "team_members", _SHAPE, [vars(members[machine]) for machine in taken])
        return [
            replace(member, cursor=members[member.machine].cursor, rejected=members[member.machine].rejected)
            for member, _, _ in offers
        ]

    def _admit(self, db: Database, taken: Sequence[Incoming]) -> None:
        admit_forwarded(
            db,
            [event for each in taken for event in each.live],
            [event for each in taken for event in each.history],
            [event_id for each in taken for event_id in each.removed],
            self._service.intake.id_filter,
            self._service.writer.moment.clock,
        )
        if fires := [fire for each in taken for fire in each.fires]:
            add_member_fires(db, fires)
        for verdict in (verdict for each in taken for verdict in each.verdicts):
            record_later_verdict(db, *verdict)

    def _current(self) -> _Published:
        writer = self._service.writer
        with self._publishing:
            if self._published.commits != (commits := writer.commits):
                holds = defaultdict(list)
                with self._service.reading() as db, transaction(db):
                    standing, served = writer.holds(db), served_versions(db, writer.policy.shadow_period)
                    late = late_stops(db) if standing else set()
                for hold in standing:
                    holds[hold.machine].append(_for_its_machine(hold, hold.fire_id in late))
                versions = [each.version for each in writer.running]
                rules = [" ".join(map("@".join, each)) for each in (versions, sorted(served & {*versions}))]
                self._published = _Published(commits, holds, *rules)
            return self._published


def _for_its_machine(hold: StandingHold, came_late: bool) -> StandingHold:
    """A stop that came after its run had ended only holds."""
    names = {name: run_at_home(getattr(hold, name), hold.machine) for name in ("run", "session")}
    level = Level.HOLD if came_late else hold.level
    return hold.model_copy(update=names | {"harness": at_home(hold.harness, hold.machine), "level": level})


_hubs: WeakKeyDictionary[Service, Hub] = WeakKeyDictionary()
_lock = Lock()


def hub_of(service: Service) -> Hub:
    with _lock:
        if service not in _hubs:
            _hubs[service] = Hub(service)
        return _hubs[service]
