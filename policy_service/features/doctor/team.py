"""On a hub or a member: who is behind, silent, or running other rules."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from backtest import wording
from harness_policy.store.sql import Database
from harness_policy.text import counted, printable
from harness_policy.times import MINUTE, SECOND, format_duration, to_datetime
from policy_engine.levels import is_enforced
from policy_engine.live.running import Policy, RunningRule
from policy_service.config.settings import Config
from policy_service.features.doctor.finding import Check, DoctorFinding, warning
from policy_service.features.team.hub import KnownMember, hub_of, stored_members
from policy_service.features.team.member import contacts
from policy_service.runtime.service import Service

_SILENCE = 2 * MINUTE
"""The store hears of an idle member once a minute."""
_SYNC = "run `harness policy sync` on both, and compare `harness rules list`"


def check_members(db: Database, service: Service | None, config: Config, now: int) -> Iterator[DoctorFinding]:
    if not config.server.members:
        return
    known = hub_of(service).members if service else stored_members(db)
    for name in config.server.members:
        if member := known.get(name):
            yield from _of_member(member, now)
        else:
            yield warning("member", f"{name} is silent: it has never reported", "set [hub] there")


def _of_member(member: KnownMember, now: int) -> Iterator[DoctorFinding]:
    name = member.machine
    if now - member.seen_us > _SILENCE:
        problem = f"{name} has been silent since {_moment(member.seen_us)}"
        yield warning("member", problem, "if it is switched on, run `harness doctor` there")
    yield from _of_either("member", name, member.waiting, member.offset_us, member.rejected)
    if member.lacks or member.extra:
        extra = [f"runs {counted(member.extra, 'rule')} that the hub does not"] if member.extra else []
        yield warning("member", _other_rules(name, member.lacks, extra), _SYNC)


def without_hubs_entries(service: Service | None, policy: Policy, running: Sequence[RunningRule]) -> Policy:
    """An entry for a rule that runs only on the hub is not idle: it lets the hub's holds bind."""
    contact = contacts.get(service) if service else None
    hubs = (
        (version.split("@") for version in contact.reply.rules.split()) if contact and contact.reply else ()
    )
    here = {each.rule.name for each in running} | {*policy.disable}
    there = [(name, rule_hash) for name, rule_hash in hubs if name not in here]
    kept = (entry for entry in policy.enforce if not any(is_enforced(*each, [entry]) for each in there))
    return replace(policy, enforce=tuple(kept))


def check_shared_repos(db: Database, config: Config) -> Iterator[DoctorFinding]:
    """With a slip in `hub.repos`, a member is in touch with its hub and never behind, yet sends nothing."""
    if not config.hub:
        return
    query = "SELECT repo FROM journal WHERE repo <> '' GROUP BY repo ORDER BY max(at_us) DESC, repo"
    repos = [repo for (repo,) in db.execute(query).fetchall()]
    if repos and not any(map(config.hub.lists, repos)):
        problem = "hub.repos matches no repo of this machine's history, so the hub gets none of it"
        yield warning("hub", problem, f"list repos as events name them, such as {printable(repos[0])}")


def check_hub(service: Service | None, config: Config) -> Iterator[DoctorFinding]:
    if not config.hub:
        return
    if not service:
        problem = "no service runs, so the hub gets no event, and its holds do not arrive"
        yield warning("hub", problem, "start the service; what waits is then sent as history")
    if not (contact := contacts.get(service) if service else None):
        return
    if contact.fault or not contact.reply:
        since = f" since {_moment(contact.replied_at)}" if contact.reply else ""
        problem = (
            f"the hub has been silent{since}, so this machine is behind: {contact.fault or 'no reply yet'}"
        )
        yield warning("hub", printable(problem), "check [hub] in policy.toml; nothing is lost meanwhile")
    if reply := contact.reply:
        yield from _of_either("hub", "this machine", contact.waiting, reply.offset_us, reply.rejected)
    if contact.lacks or contact.extra:
        extra = [f"runs {', '.join(contact.extra)}, which the hub does not"] if contact.extra else []
        yield warning("hub", _other_rules("this machine", contact.lacks, extra), _SYNC)


def _of_either(check: Check, who: str, waiting: int, offset: int, rejected: int) -> Iterator[DoctorFinding]:
    if waiting:
        problem = f"{who} is behind by about {counted(waiting, 'row')}"
        yield warning(check, problem, "wait while it catches up; if that number grows, the hub is full")
    if offset:
        off = f"{format_duration(abs(offset) // SECOND * SECOND)} {'behind' if offset > 0 else 'ahead of'}"
        yield warning(
            check, f"the clock of {who} is {off} the hub's, which corrects its times", "set the wrong one"
        )
    if rejected:
        problem = f"the hub has passed over {counted(rejected, 'faulty event')} of {who}"
        yield warning(check, problem, "run the same release on both")


def _other_rules(who: str, lacks: Sequence[str], extra: list[str]) -> str:
    lacking = [f"lacks the hub's version of {printable(', '.join(lacks))}"] if lacks else []
    return f"{who} runs other rules: it {', and '.join(lacking + extra)}"


def _moment(time: int) -> str:
    return f"{wording.moment(to_datetime(time))} UTC"
