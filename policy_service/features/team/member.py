"""A member's side of the exchange with its hub: what it reports, and what it makes of the reply."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from aggregates.admission import admitting
from harness_policy.store.sql import Database, transaction
from policy_engine.live.holds import StandingHold, binds, end_holds
from policy_engine.live.hub_holds import clear_with_twins, cleared_among, open_hub_holds, take_hold
from policy_service.config.settings import Config
from policy_service.config.tables import HubConfig
from policy_service.features.hooks.holds_file import note_holds_changed
from policy_service.features.team.messages import MOST_LACKING, HubReply, MemberReport
from policy_service.features.team.names import at_home
from policy_service.features.team.outgoing import Outgoing
from policy_service.runtime.service import Service
from policy_service.runtime.workspace import Workspace


@dataclass
class Contact:
    """How a member stands with its hub, for `doctor`."""

    reply: HubReply | None = None
    replied_at: int = 0
    fault: str = ""
    """Why the latest exchange failed."""
    waiting: int = 0
    lacks: list[str] = field(default_factory=list)
    extra: list[str] = field(default_factory=list)


contacts: WeakKeyDictionary[Service, Contact] = WeakKeyDictionary()


class Member:
    """A service as a member, under one configuration. No network is used here."""

    def __init__(self, service: Service, config: Config, hub: HubConfig) -> None:
        self._service, self._outgoing = service, Outgoing(service.home, config, hub)
        self.contact = contacts.setdefault(service, Contact())
        self._cursor: str | None = None
        """The hub's. While it is unknown a report is empty, so a hub that is gone costs next to nothing."""
        self._cleared: list[str] = []

    def report(self) -> MemberReport:
        contact, changes = self.contact, None
        with self._service.reading() as db, transaction(db):
            if self._cursor is not None:
                changes, contact.waiting = self._outgoing.after(db, self._cursor)
            holding = open_hub_holds(db)
        return MemberReport(
            clock_us=self._service.clock(),
            changes=changes,
            waiting=contact.waiting,
            holding=sorted(holding),
            cleared=self._cleared,
            lacks=contact.lacks[:MOST_LACKING],
            extra=len(contact.extra),
        )

    def fail(self, cause: str) -> None:
        self._cursor, self.contact.fault = None, cause

    def take(self, report: MemberReport, reply: HubReply) -> bool:
        """Gives whether the next report should follow at once."""
        contact, writer = self.contact, self._service.writer
        has_more = self._cursor is None or contact.waiting > 0
        self._cursor, contact.reply, contact.fault = reply.cursor, reply, ""
        contact.replied_at = self._service.clock()
        if reply.holds or report.holding or self._cleared:
            self._take_holds(set(report.holding), reply)
        own, hubs = {"@".join(each.version): each for each in writer.running}, set(reply.rules.split())
        contact.lacks = sorted({version.partition("@")[0] for version in hubs - own.keys()})
        contact.extra = sorted({own[version].rule.name for version in own.keys() - hubs} - {*contact.lacks})
        served = [own[version] for version in own.keys() & reply.served.split()]
        if versions := [each.version for each in served if each.mode == "shadow"]:
            self._service.flush_hooks()  # A call is journalled under the rules that let it through.
            with self._service.reading() as db:
                writer.end_shadow(db, versions)
        return has_more

    def _take_holds(self, holding: set[str], reply: HubReply) -> None:
        service, writer = self._service, self._service.writer
        ended = holding - {hold.fire_id for hold in reply.holds}
        with service.reading() as db:
            new = self._uncleared(db, [hold for hold in reply.holds if hold.fire_id not in holding], reply)
            new = [self._as_named_here(db, hold) for hold in new if binds(hold, writer.policy)]
        if not new and not ended:
            return
        with service.writing() as db, admitting(db, urgent=True):
            clear_with_twins(db, ended.intersection(reply.cleared), writer.now)
            end_holds(db, ended, "aged_out", writer.now)
            for hold in new:
                if binds(hold, writer.policy):  # A reload may have come between.
                    take_hold(db, hold, writer.policy, writer.now)
        note_holds_changed(Workspace.of(service))

    def _uncleared(self, db: Database, holds: list[StandingHold], reply: HubReply) -> list[StandingHold]:
        """The others go in the next report. The operator may have cleared the member's own hold first."""
        ids = {hold.fire_id: {hold.fire_id, at_home(hold.fire_id, reply.machine)} for hold in holds}
        cleared = cleared_among(db, set().union(*ids.values())) if ids else set()
        self._cleared = [fire for fire, both in ids.items() if both & cleared]
        return [hold for hold in holds if hold.fire_id not in self._cleared]

    def _as_named_here(self, db: Database, hold: StandingHold) -> StandingHold:
        harness, run = self._outgoing.names.from_hub(db, hold.session, hold.harness, hold.run)
        return hold.model_copy(update={"harness": harness, "run": run})


def leave_hub(service: Service) -> None:
    """Without `[hub]`, nothing else would end the holds that came from it."""
    contacts.pop(service, None)
    with service.reading() as db:
        holding = open_hub_holds(db)
    if holding:
        with service.writing() as db, admitting(db):
            end_holds(db, holding, "rule_withdrawn", service.writer.now)
        note_holds_changed(Workspace.of(service))
