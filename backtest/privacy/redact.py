"""A backtest with labels in place of the fleet's names.

Text passes only if its field is listed here. The text of a field that is not listed is dropped.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any, TypeVar

from aggregates.schema import OUTCOMES, TEXT_FIELDS
from backtest.privacy.labels import Labeller
from backtest.privacy.names import (
    identifying_names,
    is_distinctive,
    occurrences,
    replace_spans,
    whole_occurrences,
)
from backtest.results import (
    Backtest,
    Baseline,
    ErrorExample,
    Fire,
    Missing,
    Outcomes,
    RuleBacktest,
    Sweep,
)
from harness_policy.models import Model
from harness_policy.nodes import file_node, run_node
from policy_engine.rules.load import Problem, RuleCheck
from policy_engine.rules.rule import fire_id, parse_fire_id

_Model = TypeVar("_Model", bound=Model)
_Fields = dict[type[Model], set[str]]

_SETTINGS = {"rule", "source", "hash", "on", "target", "cooldown", "declared_level"}
_NAMES_OF_A_FIRE = {name: name for name in ("run", "harness", "repo", "branch", "machine")} | {"path": "file"}
_TICK_ID = re.compile(r"tick:[0-9TZ:-]{20}")
_EVENT_DIGITS = 16
"""Fires are told apart by their events, so two must never share a label."""

KEPT: _Fields = {
    RuleBacktest: {*_SETTINGS, "expression_hash", "level"},
    Baseline: _SETTINGS,
    Fire: {"level"},
    Missing: {"events", "source"},
    ErrorExample: {"cause"},
    RuleCheck: {"rule", "hash"},
    Problem: {"reason"},
}
"""The product's own words, hashes, and the names of rules."""

AUTHORED: _Fields = {
    RuleBacktest: {"description", "when", "aggregate_calls", "warnings", "instruction"},
    Baseline: {"when", "instruction"},
    Sweep: {"comparison"},
    ErrorExample: {"expression"},
}
"""Quoted from a rule. Names that the fires show are replaced; `names_of_fleet_in` finds the others."""


def redact(backtest: Backtest, labeller: Labeller) -> Backtest:
    """A copy. Counts, times and which fires share a target stay as they are."""
    fires = (fire for rule in backtest.rules for fire in (*rule.fires, *(rule.lost or ())))
    return _Redactor(labeller, fires).model(backtest)


class _Redactor:
    def __init__(self, labeller: Labeller, fires: Iterable[Fire]) -> None:
        self._label = cache(labeller.label)
        seen = {(field, getattr(fire, field)) for fire in fires for field in _NAMES_OF_A_FIRE}
        self._sorts = {
            name.lower(): _NAMES_OF_A_FIRE[field]
            for field, whole in sorted(seen)
            for name in identifying_names(field, whole)
        }

    def model(self, model: _Model) -> _Model:
        kept, authored = KEPT.get(type(model), ()), AUTHORED.get(type(model), ())
        update = self._replacements(model)
        for field, value in model:
            if field not in update and field not in kept:
                update[field] = self._value(value, field in authored)
        return model.model_copy(update=update)

    def _value(self, value: Any, authored: bool) -> Any:
        match value:
            case str():
                return self._authored(value) if authored else ""
            case Model():
                return self.model(value)
            case list() | tuple():
                return [self._value(each, authored) for each in value]
            case dict():
                return {}
        return value

    def _replacements(self, model: Model) -> dict[str, Any]:
        match model:
            case Backtest():
                return {"moments": None}
            case Fire():
                return self._of_fire(model)
            case ErrorExample():
                return {"event_id": self._event(model.event_id)}
            case Outcomes():
                return {"known": {self._outcome(name): runs for name, runs in model.known.items()}}
            case RuleCheck():
                return {"path": f"rules/{model.rule}.toml"}
            case Problem(reason="duplicate_name"):
                return {"message": "another file has the same name; rename or remove one", "excerpt": ""}
            case Problem():
                return {"message": self._authored(model.message), "excerpt": ""}
        return {}

    def _of_fire(self, fire: Fire) -> dict[str, Any]:
        labels = {field: self._label(sort, getattr(fire, field)) for field, sort in _NAMES_OF_A_FIRE.items()}
        if fire.path:
            labels["path"] = self._label("file", file_node(fire.repo, fire.path))
        rule, hash_prefix, _ = parse_fire_id(fire.id)
        event = self._event(fire.event_id)
        names = {name: self._label("tool", name) for name in fire.quoted}
        names |= {getattr(fire, field): label for field, label in labels.items()}
        return labels | {
            "id": fire_id(rule, hash_prefix, event),
            "event_id": event,
            "target": self._target(fire, labels),
            "message": _message(fire.message, names),
            "quoted": [names[name] for name in fire.quoted],
            "details": None,
            **{name: [] for name in TEXT_FIELDS},
        }

    def _target(self, fire: Fire, labels: dict[str, str]) -> str:
        """The label that the same thing has in the fire's other fields."""
        known = {
            run_node(fire.run): labels["run"],
            file_node(fire.repo, fire.path): labels["path"],
            fire.repo: labels["repo"],
            fire.run: labels["run"],
            fire.harness: labels["harness"],
            "fleet": "fleet",
        }
        return known.get(fire.target) or self._label("node", fire.target)

    def _event(self, event_id: str) -> str:
        return event_id if _TICK_ID.fullmatch(event_id) else self._label("event", event_id, _EVENT_DIGITS)

    def _outcome(self, name: str) -> str:
        return name if name in OUTCOMES else self._label("outcome", name)

    def _authored(self, text: str) -> str:
        # Offsets must hold in both, and the lower case of a few letters is longer than they are.
        lowered = "".join(char.lower()[0] for char in text)
        return replace_spans(
            text,
            (
                (start, start + len(name), self._label(sort, name))
                for name, sort in self._sorts.items()
                for start in whole_occurrences(name, lowered)
            ),
        )


def _message(message: str, names: dict[str, str]) -> str:
    """A name such as `main` is replaced only as a whole word, which leaves "remains" alone."""
    spans = [
        (start, start + len(name), label)
        for name, label in names.items()
        if name and name in message
        for start in (occurrences if is_distinctive(name) else whole_occurrences)(name, message)
    ]
    return replace_spans(message, spans)
