"""Observed facts: what the journal shows of a repo's checks and programs.

They are worked out when they are asked for, and never stored. So they do not depend on the order of import,
give no `fact_event`, and last no longer than the command text that they quote.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from aggregates.schema import CHECK_SORTS
from fleet_memory.calls.call import NO_ONE_FOLDER, digest_of
from fleet_memory.calls.scrub import LEFT_OUT
from fleet_memory.calls.shell.programs.checks import Checks
from fleet_memory.facts.fact import OBSERVED_PREFIX, Fact, Statement, project_scope, select_facts
from fleet_memory.facts.recipe import Recipe, recipes_in
from fleet_memory.settings import SourceSettings
from harness_policy.store.sql import Database, run
from harness_policy.text import counted
from harness_policy.times import DAY, MINUTE, SECOND, format_time

_LIFE = 30 * DAY
"""Counted back from the repo's own latest work, so that a repo at rest, or old history, keeps its facts."""
_LATEST_CHECKS = 2_000
_MOST_OF_A_KIND = 3
_PASSES_THAT_END_FLAKINESS = 10
_PURPOSES: dict[tuple[str, ...], str] = {
    ("test",): "Run the tests",
    ("lint",): "Lint",
    ("types",): "Check types",
    ("build",): "Build",
}

_OF_REPOS = "repo <> '' AND ($repos::JSON IS NULL OR repo IN (SELECT unnest($repos::JSON::VARCHAR[])))"

# Whatever could change a check's result lies between it and the one before: a person may edit too.
_CHECKS = f"""
    WITH checks AS (
        SELECT seq, repo, follows, latest FROM (
            SELECT seq, id, repo, at_us, action, max(at_us) OVER (PARTITION BY repo) AS latest,
                lag(seq) OVER (PARTITION BY repo ORDER BY at_us, id) AS follows
            FROM journal WHERE {_OF_REPOS} AND (mark = 'user-message' OR type = 'tool' AND result <> 'denied'
                AND (action IN ('edit', 'exec', 'verify') OR len(changed_paths) > 0))
        ) WHERE action = 'verify'
        QUALIFY row_number() OVER (PARTITION BY repo ORDER BY at_us DESC, id DESC) <= {_LATEST_CHECKS}
    )
    SELECT repo, latest, commands, programs, passed_sorts, check_folder, result, seq, follows, at_us,
        "session", digest, not_found, len(changed_paths) > 0, at_us - began
    FROM journal JOIN checks USING (seq, repo) LEFT JOIN (
        SELECT id[len('attempt:') + 1:] AS id, at_us AS began FROM journal
        WHERE {_OF_REPOS} AND type IN ('call', 'attempt') AND action = 'verify'
    ) USING (id)
    WHERE len(commands) > 0 AND check_folder <> '{NO_ONE_FOLDER}' ORDER BY at_us, id"""

# A program is installed for the machine, so a run of it in any repo is proof against.
_MISSING = f"""
    WITH missing AS (
        SELECT repo, not_found AS program, min(at_us) AS first, max(at_us) AS last FROM journal
        WHERE not_found <> '' AND len(commands) > 0 AND {_OF_REPOS} GROUP BY ALL
    ), ran AS (
        SELECT program, max(at_us) AS ran FROM (
            SELECT unnest(programs) AS program, at_us FROM journal
            WHERE type = 'tool' AND result = 'ok' AND not_found = ''
                AND at_us > (SELECT min(last) FROM missing)
        ) SEMI JOIN missing USING (program) GROUP BY ALL
    ), work AS (
        SELECT repo, max(at_us) AS latest FROM journal WHERE type = 'tool' AND {_OF_REPOS} GROUP BY ALL
    )
    SELECT repo, program, first, last FROM missing JOIN work USING (repo) LEFT JOIN ran USING (program)
    WHERE last >= coalesce(ran, 0) AND last > latest - {_LIFE}
    QUALIFY row_number() OVER (PARTITION BY repo ORDER BY last DESC, program) <= {_MOST_OF_A_KIND}
    ORDER BY repo, last DESC, program"""


@dataclass
class ObservedFact(Fact):
    """A fact that the journal shows."""

    ranks: dict[str, int] = field(default_factory=dict)
    """For a command that passes, its place among the repo's commands of each sort of check. 0 is the best."""
    is_foremost: bool = False
    """It is the repo's first of its kind."""
    value_without_text: str = ""

    def without_text(self) -> "ObservedFact":
        return replace(self, value=self.value_without_text)

    def as_row(self, now: int) -> Fact:
        """What is stored of it when it is retracted. That outlives the journal, so it has no command text."""
        plain = replace(self.without_text(), since_us=now)
        return Fact(*(getattr(plain, each.name) for each in fields(Fact)))


class _Try(NamedTuple):
    """One run of one check."""

    recipe: Recipe
    folder: str
    result: str
    seq: int
    follows: int | None
    at: int
    session: str
    digest: str
    not_found: str
    changes_files: bool
    took: int | None


def observe(db: Database, repos: Sequence[str] | None, settings: SourceSettings) -> list[ObservedFact]:
    """Of those repos, or of all. A journal without command text gives none."""
    values, checks = {"repos": None if repos is None else json.dumps(repos)}, Checks(settings.verify_commands)
    recipes_of = cache(lambda commands, programs: recipes_in(commands, programs, checks))
    tries: dict[str, dict[tuple[str, str], list[_Try]]] = defaultdict(lambda: defaultdict(list))
    latest = {}
    for repo, last, commands, programs, passed, folder, result, *rest in run(db, _CHECKS, values).fetchall():
        latest[repo], recipes = last, recipes_of(tuple(commands), tuple(programs))
        for recipe in recipes:
            has_passed = result == "ok" or set(recipe.sorts) <= set(passed)
            if has_passed or (result == "failed" and len(recipes) == 1):
                own = _Try(recipe, folder, "ok" if has_passed else "failed", *rest)
                tries[repo][folder, recipe.command].append(own)
    found: list[ObservedFact] = []
    for repo, by_check in tries.items():
        histories = [each for _, each in sorted(by_check.items())]
        found += _passing(repo, histories)
        for dated in (_red(repo, histories), _flaky(repo, histories)):
            recent = sorted((each for each in dated if each[0] > latest[repo] - _LIFE), key=lambda e: -e[0])
            found += [
                replace(fact, is_foremost=not n) for n, (_, fact) in enumerate(recent[:_MOST_OF_A_KIND])
            ]
    for repo, program, first, last in run(db, _MISSING, values).fetchall():
        value = f"`{program}` is not installed, or not on the PATH: command not found on {_day(last)}."
        fact = _fact(repo, Statement(f"tool:{program}", "requires", value), (program,), first)
        found.append(replace(fact, is_foremost=True, value_without_text=value))
    retracted = {fact.id for fact in select_facts(db, "kind = 'observed'")}
    return sorted((fact for fact in found if fact.id not in retracted), key=lambda fact: fact.repo)


def _passing(repo: str, histories: Sequence[list[_Try]]) -> list[ObservedFact]:
    """For each sort of check, the best command, and others that are a habit."""
    standing = [passes for history in histories if (passes := _standing_passes(history))]
    facts: dict[str, ObservedFact] = {}
    for sort in CHECK_SORTS:
        own = [passes for passes in standing if sort in passes[-1].recipe.sorts]
        wholes = [passes for passes in own if not passes[-1].recipe.is_partial]
        newest = max((passes[-1].at for passes in wholes or own), default=0)
        own = sorted((passes for passes in own if passes[-1].at > newest - _LIFE), key=_merit)
        habits = [each for each in own[1:] if _sessions(each) > 1 and not each[-1].recipe.is_partial]
        for rank, passes in enumerate([*own[:1], *habits][:_MOST_OF_A_KIND]):
            last = passes[-1]
            times = [each.took for each in passes if each.took and each.recipe.is_alone]
            said = (
                f"{_PURPOSES.get(last.recipe.sorts, 'Run the checks')} with {{}}. It passed "
                f"{counted(len(passes), 'time')} in {counted(_sessions(passes), 'session')}, last on "
                f"{_day(last.at)}{f', and takes {_about(median(times))}' if times else ''}."
            )
            fact = _of_check(repo, "convention", said, last, passes[0].at)
            fact = facts.setdefault(fact.id, fact)
            fact.ranks[sort], fact.is_foremost = rank, fact.is_foremost or not rank
    return list(facts.values())


def _standing_passes(history: list[_Try]) -> list[_Try]:
    """Empty once the journal contradicts them. Failing while one session mends the code does not."""
    passes = [each for each in history if each.result == "ok" and each.recipe.line and not each.not_found]
    if not passes:
        return []
    failures = _since_last_pass(history)
    is_gone = any(each.not_found and each.recipe.line == passes[-1].recipe.line for each in failures)
    failures = [each for each in failures if not each.not_found]
    return [] if is_gone or _sessions(failures) > 1 or len(failures) >= len(passes) else passes


def _merit(passes: list[_Try]) -> tuple[object, ...]:
    recipe = passes[-1].recipe
    return (
        recipe.is_partial,
        recipe.mends,
        len(recipe.sorts),
        -_sessions(passes),
        -len(passes),
        -passes[-1].at,
    )


def _red(repo: str, histories: Sequence[list[_Try]]) -> Iterator[tuple[int, ObservedFact]]:
    """A part of a check is green again once the whole has passed."""
    wholes = {
        (each.folder, each.recipe.name): each.at
        for each in sorted((each for history in histories for each in history), key=lambda each: each.at)
        if each.result == "ok" and not each.recipe.is_partial
    }
    for history in histories:
        failures = [each for each in _since_last_pass(history) if each.recipe.line and not each.not_found]
        if failures and failures[0].recipe.is_partial:
            green = wholes.get((failures[0].folder, failures[0].recipe.name), 0)
            failures = [each for each in failures if each.at > green]
        if _sessions(failures) > 1:
            first, last = failures[0], failures[-1]
            said = (
                f"{{}} is red: it failed in {_sessions(failures):,} sessions, from {_day(first.at)} to "
                f"{_day(last.at)}, and has not passed since."
            )
            yield last.at, _of_check(repo, "fails_when", said, last, first.at)


def _flaky(repo: str, histories: Sequence[list[_Try]]) -> Iterator[tuple[int, ObservedFact]]:
    for history in histories:
        flips = [after for before, after in pairwise(history) if _flips(before, after)]
        if not flips:
            continue
        last = flips[-1]
        if sum(each.result == "ok" and each.at > last.at for each in history) < _PASSES_THAT_END_FLAKINESS:
            said = (
                f"{{}} both failed and passed with no edit between, {counted(len(flips), 'time')}, last on "
                f"{_day(last.at)}."
            )
            yield last.at, _of_check(repo, "flaky", said, last, flips[0].at)


def _flips(before: _Try, after: _Try) -> bool:
    return (
        (after.follows, after.session, after.digest) == (before.seq, before.session, before.digest)
        and after.recipe == before.recipe
        and after.result != before.result
        and bool(after.recipe.line)
        and all(
            each.recipe.is_alone and not (each.recipe.mends or each.changes_files or each.not_found)
            for each in (before, after)
        )
    )


def _since_last_pass(history: list[_Try]) -> list[_Try]:
    passed = [n for n, each in enumerate(history) if each.result == "ok" and not each.not_found]
    return history[max(passed, default=-1) + 1 :]


def _sessions(tries: Sequence[_Try]) -> int:
    return len({each.session for each in tries})


def _of_check(repo: str, predicate: str, said: str, last: _Try, since: int) -> ObservedFact:
    """`said` has `{}` for the command."""
    where = f" in the folder {last.folder}" if last.folder else ""
    statement = Statement(f"repo:{repo}", predicate, said.format(f"`{last.recipe.line}`{where}"))
    fact = _fact(repo, statement, (last.folder, last.recipe.command), since)
    fact.value_without_text = said.format(f"`{last.recipe.name} {LEFT_OUT}`{where}")
    return fact


def _fact(repo: str, statement: Statement, key: tuple[str, ...], since: int) -> ObservedFact:
    """Its id stays while its figures change."""
    name = OBSERVED_PREFIX + digest_of(repo, statement.predicate, *key)[:12]
    said = statement.subject, statement.predicate, statement.value
    distrust = "an agent wrote the command"
    return ObservedFact(name, "observed", *said, name, project_scope(repo), repo, since, distrust=distrust)


def _day(at: int) -> str:
    return format_time(at)[:10]


def _about(took: float) -> str:
    unit, word = (MINUTE, "minute") if took >= 2 * MINUTE else (SECOND, "second")
    return f"about {counted(max(1, round(took / unit)), word)}"
