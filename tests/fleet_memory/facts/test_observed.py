from random import Random

import pytest

from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.places import Place
from fleet_memory.facts.observed import observe
from fleet_memory.settings import SourceSettings
from harness_policy.times import DAY, MINUTE, SECOND
from tests.support import START, row, store_rows

APP = "forge/acme/app"
EDIT = [{"action": "edit", "result": "ok", "changed_paths": ["a.py"]}]


def ran(script, result="ok", session="s1", took=4, **more):
    """The start and the end of a shell call, as the classifier gives them."""
    call = Classifier(SourceSettings()).shell(script, Place("/w/app", "/w/app", APP, "app"), "main")
    fields = {name: getattr(call, name) for name in ("action", "digest", "commands", "programs")}
    fields |= {"session": session, **more}
    return [
        fields | {"type": "call", "before": took * SECOND},
        fields | {"result": result, "check_folder": call.check_folder},
    ]


def rows_of(*steps):
    rows = []
    for number, step in enumerate(steps):
        for fields in map(dict, step):
            kind, at = fields.pop("type", "tool"), START + number * MINUTE + fields.pop("days", 0) * DAY
            own = {"repo": APP, "id": f"{'attempt:' * (kind == 'call')}c{number}", "session": "s1"}
            rows.append(row(at - fields.pop("before", 0), kind, **own | fields))
    return rows


def values(db, *steps, predicate="convention"):
    store_rows(db, rows_of(*steps))
    return [fact.value for fact in observe(db, [APP], SourceSettings()) if fact.predicate == predicate]


def test_a_passing_check_is_told_with_its_usual_time(db):
    (value,) = values(db, ran("pytest | tail", took=3), ran("pytest", took=50), ran("pytest", "ok", "s2", 7))
    assert value.startswith("Run the tests with `pytest`. It passed 3 times in 2 sessions, last on 20")
    assert value.endswith("and takes about 7 seconds.")


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("timeout 60 uv run pytest -q", "Run the tests with `uv run pytest -q`."),
        ("uv sync && uv run python -m mypy", "Check types with `uv run python -m mypy`."),
        (". .venv/bin/activate && ruff check", "Lint with `. .venv/bin/activate && ruff check`."),
        ("cd web && npm run build", "Build with `npm run build` in the folder web."),
        ("pnpm vitest run", "Run the tests with `pnpm vitest run`."),
        ("docker compose exec api pytest", "Run the tests with `docker compose exec api pytest`."),
        ("make check", "Run the checks with `make check`."),
        ("pytest --password hunter2xY9", None),
        ("pytest $ARGS", None),
        ("pytest " + "a" * 2000, None),
        ("cd $OTHER && pytest", None),
        ("uv run python gen.py && ls && uv run pytest", None),
    ],
    ids=range(12),
)
def test_a_command_is_told_as_it_can_be_run_or_not_at_all(db, script, said):
    assert [value.partition(" It passed")[0] for value in values(db, ran(script))] == [said][: bool(said)]


def test_the_whole_check_comes_before_a_part_or_a_fixer(db):
    parts = [ran("go test ./sync -run TestX"), ran("ruff check --fix")] * 3
    found = values(db, ran("go test ./..."), ran("ruff check"), *parts)
    assert [value.split("`")[1] for value in found] == ["go test ./...", "ruff check"]


@pytest.mark.parametrize(
    ("then", "stands"),
    [
        ([EDIT, ran("pytest", "failed")], True),
        ([ran("pytest", "unknown"), ran("ls", days=400)], True),
        ([ran("pytest", "failed"), ran("pytest", "failed", "s2")], False),
        ([ran("pytest", "failed", not_found="pytest")], False),
        ([ran("tox", days=31)], False),
        ([ran("pytest a_test.py", days=31)], True),
    ],
)
def test_what_ends_a_passing_command(db, then, stands):
    assert any("`pytest`" in value for value in values(db, *[ran("pytest")] * 3, *then)) == stands


@pytest.mark.parametrize(
    ("steps", "is_flaky"),
    [
        ([ran("cat a.py"), ran("pytest | tail")], True),
        ([EDIT, ran("pytest")], False),
        ([ran("docker compose up -d"), ran("pytest")], False),
        ([ran("python gen.py; pytest")], False),
        ([ran("DB=x pytest")], False),
        ([ran("uv run pytest")], False),
        ([ran("sudo pytest")], False),
        ([[{"type": "mark", "mark": "user-message"}], ran("pytest")], False),
        ([ran("pytest", session="s2")], False),
        ([ran("pytest")] * 11, False),
    ],
)
def test_a_check_is_flaky_only_if_nothing_could_have_changed(db, steps, is_flaky):
    assert bool(values(db, ran("pytest", "failed"), *steps, predicate="flaky")) == is_flaky


@pytest.mark.parametrize(
    ("then", "is_red"),
    [
        ([ran("pytest a_test.py", "failed", "s2"), ran("ruff check")], True),
        ([ran("pytest a_test.py", "failed")], False),
        ([ran("pytest a_test.py", "failed", "s2"), ran("pytest a_test.py")], False),
        ([ran("pytest a_test.py", "failed", "s2"), ran("pytest")], False),
        ([ran("pytest a_test.py", "failed", "s2"), ran("git commit", days=31)], False),
    ],
)
def test_a_check_is_red_across_sessions_until_it_passes(db, then, is_red):
    assert bool(values(db, ran("pytest a_test.py", "failed"), *then, predicate="fails_when")) == is_red


@pytest.mark.parametrize(
    ("then", "is_missing"), [(ran("which jq"), True), (ran("jq . a.json", repo="forge/acme/web"), False)]
)
def test_a_program_is_missing_until_it_runs(db, then, is_missing):
    found = values(db, ran("jq . a.json | head", not_found="jq"), then, predicate="requires")
    assert [value.partition(",")[0] for value in found] == ["`jq` is not installed"] * is_missing


def test_the_order_of_import_makes_no_difference(db):
    random = Random(1)
    scripts = ["pytest", "mypy", "ruff check", "go build ./..."]
    rows = rows_of(
        *(
            ran(random.choice(scripts), random.choice(["ok", "ok", "failed"]), f"s{n // 20}")
            for n in range(80)
        )
    )
    store_rows(db, rows)
    at_once = observe(db, None, SourceSettings())
    db.execute("DELETE FROM journal")
    random.shuffle(rows)
    for start in range(0, len(rows), 40):
        store_rows(db, rows[start : start + 40])
    assert observe(db, None, SourceSettings()) == at_once
    assert {fact.predicate for fact in at_once} >= {"convention", "flaky"}
