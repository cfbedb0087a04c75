"""Values that are valid, but that no rule would expect."""

from collections.abc import Iterator

from aggregates.errors import did_you_mean
from aggregates.schema import FIELDS, SUMMABLE_FIELDS
from aggregates.sql import Database, run

_OPEN_SETS = ("mark", "outcome", "edge", "status", "previous_status", "flags")
_NOT_IN_REPO = r"^(/|~/|\.\.?/|[A-Za-z]:[\\/])"


def find_oddities(db: Database, fields: list[str]) -> tuple[int, int, int, str] | None:
    """How many rows of `native_checked` have such a value; then the file, line and complaint of the first."""
    cases = " ".join(f"WHEN {odd} THEN ['{name}', {value}]" for name, odd, value in _tests(fields))
    found = run(
        db,
        f"""SELECT count(*), arg_min((file, line, oddity), ordinal)
            FROM (SELECT ordinal, file, line, CASE {cases} END AS oddity FROM native_checked)
            WHERE oddity IS NOT NULL""",
    )
    events, first = found.fetchall()[0]
    return (events, first[0], first[1], _complaint(*first[2])) if events else None


def _tests(fields: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each field, the condition that it is odd, and the odd value. Only the schema's words are spliced in."""
    for name in fields:
        known = ", ".join(f"'{value}'" for value in FIELDS[name].values)
        if name in SUMMABLE_FIELDS:
            yield name, f"{name} < 0", f"{name}::VARCHAR"
        elif name in ("paths", "flags"):
            odd = f"entry NOT IN ({known})" if known else f"regexp_matches(entry, '{_NOT_IN_REPO}')"
            entries = f"list_filter({name}, lambda entry: {odd})"
            yield name, f"len({entries}) > 0", f"{entries}[1]"
        elif name in _OPEN_SETS:
            yield name, f"{name} NOT IN ('', {known})", name


def _complaint(name: str, value: str) -> str:
    if name in SUMMABLE_FIELDS:
        return f'"{name}" is {value}, which would lower a sum; give 0 or more'
    if name == "paths":
        return f'a path is "{value[:60]}"; give it from the root of the repository, as in "src/app.py"'
    known = FIELDS[name].values
    advice = did_you_mean(value, known) or f"; the usual values are {', '.join(known)}"
    return f'"{name}" {"has" if FIELDS[name].type == "list" else "is"} "{value[:60]}"{advice}'
