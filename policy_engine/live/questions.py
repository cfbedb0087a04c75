"""What the fires of one event do about a hook that waits for their verdict."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from harness_policy.store.sql import Database
from policy_engine.levels import Action, Level
from policy_engine.live.allowances import use_allowance

Version = tuple[str, str]


class Question(NamedTuple):
    """A hook's wait for the verdict on one event. Without one, no answer can reach the agent."""

    session: str
    request: str = ""
    """A hash of the call, by which an allowance knows it. Without it, none applies."""
    ends_turn: bool = False
    told: Callable[[], Mapping[Version, Action] | None] = lambda: None
    """Gives what the hook has answered without waiting. If None, it will give the answer that is logged."""
    hear: Callable[[list[Any]], None] = lambda fires: None
    """Is given the event's fires before they are written, unless a hold is placed with them."""
    is_last_turn: bool = False
    """The agent exits with this turn, so it cannot be sent back."""


def answering_actions(
    db: Database, question: Question, levels: Mapping[Version, Level], seq: int, now: int
) -> dict[Version, Action]:
    """`levels` are the effective ones of the active rules that fired. Only those that answer get an action.

    Call it once for a fire, in the transaction that logs the action: it notes what was said and spent.
    """
    actions = {version: Action(level) for version, level in levels.items() if level.answers}
    is_stopped = any(level.stops for level in levels.values())
    if question.ends_turn:
        is_over = is_stopped or question.is_last_turn
        return {
            version: _at_turn_end(db, question.session, version[0], levels[version], is_over)
            for version in actions
        }
    if (told := question.told()) is not None:
        actions = {version: told[version] for version in actions if version in told}
        if allowed := [version for version in actions if actions[version] is Action.ALLOWED]:
            use_allowance(db, question.session, question.request, allowed, seq, now)
        return actions
    refusing = [version for version in actions if levels[version].interrupts]
    may_pass = refusing and question.request and not is_stopped
    if may_pass and use_allowance(db, question.session, question.request, refusing, seq, now):
        actions |= dict.fromkeys(refusing, Action.ALLOWED)
    return actions


def _at_turn_end(db: Database, session: str, rule: str, level: Level, is_over: bool) -> Action:
    if not level.interrupts:
        return Action.DEFERRED
    said = db.execute('FROM sent_back WHERE "session" = ? AND rule = ?', [session, rule]).fetchall()
    if said or is_over:
        return Action.UNSAID
    db.execute("INSERT INTO sent_back VALUES (?, ?)", [session, rule])
    return Action(level)


def begin_turn(db: Database, session: str) -> None:
    """Each rule may send the session's agent back once more."""
    db.execute('DELETE FROM sent_back WHERE "session" = ?', [session])
