from collections import defaultdict
from hashlib import sha256

import pytest

from aggregates.journal import Span
from backtest.evidence import build
from backtest.evidence.build import OWN, SHARED, digest_span, reach_of
from harness_policy.times import DAY, HOUR
from tests.backtest.evidence.fleet import ROWS, SPAN, WHEN, failure
from tests.support import START, make_rule, row, store_rows

WIDE = Span(START - DAY, START + 9 * DAY)
AWKWARD = [
    *ROWS,
    *(failure(5, id=name, paths=["b", "", name]) for name in ("é", "Z", "😀", "a\0b", "ａ")),  # noqa: RUF001
    failure(3000, tokens=7, exit_code=-1, flags=["push", "commit"]),
]


def spelling(value):
    if isinstance(value, list):
        return b"%d," % len(value) + b"".join(map(spelling, value))
    return b"%d:%s" % (len(value.encode()), value.encode()) if isinstance(value, str) else b"%d," % value


def by_the_recipe(rows):
    def digest(parts):
        return sha256(b"".join(parts)).hexdigest().encode()

    days = defaultdict(lambda: defaultdict(list))
    for each in rows:
        shared, own = (
            b"".join(spelling(each[name]) for name in names) for names in (SHARED, ("at_us", *OWN))
        )
        days[each["at_us"] // DAY][shared].append(own)
    return digest(
        digest(sorted(digest([shared, *sorted(own)]) for shared, own in days[day].items()))
        for day in sorted(days)
    ).decode()


def test_the_digest_follows_a_recipe_that_needs_no_duckdb_however_it_is_sliced(db, monkeypatch):
    store_rows(db, AWKWARD)
    whole = digest_span(db, WIDE)
    assert (whole.rows, whole.sha256) == (len(AWKWARD), by_the_recipe(AWKWARD))
    assert whole.sha256 == "dd0764b7c44b18e2025bcacea03afdfb1f5d050c1fbebd5e66dd155d1c9893b3"
    monkeypatch.setattr(build, "_ROWS_AT_ONCE", 2)
    assert digest_span(db, WIDE) == whole


@pytest.mark.parametrize(
    "when",
    [
        'event.branch == "a"',
        'count({"branch": "a"}, duration("1h")) > 1',
        'count_since({"run": event.run}, {"branch": "a"}, duration("1h")) > 1',
        'distinct("branch", {"run": event.run}, duration("1h")) > 1',
    ],
)
def test_a_newer_field_counts_only_for_a_rule_that_reads_it(db, monkeypatch, when):
    monkeypatch.setattr(build, "SHARED", tuple(name for name in SHARED if name != "branch"))
    store_rows(db, [row(START)])
    older, newer = make_rule("event.is_error"), make_rule(when)
    before = digest_span(db, WIDE), digest_span(db, WIDE, newer)
    db.execute("UPDATE journal SET branch = 'filled'")
    assert digest_span(db, WIDE, older) == before[0]
    assert digest_span(db, WIDE, newer) != before[1]


def test_it_covers_the_rows_that_a_window_can_hold_and_no_others(db):
    times = [START - HOUR, START - HOUR + 1, SPAN.until, SPAN.until + 1]
    rows = store_rows(db, [row(time) for time in times])
    assert digest_span(db, reach_of(make_rule(WHEN), SPAN)).sha256 == by_the_recipe(rows[1:3])
    assert digest_span(db, reach_of(make_rule("event.is_error"), SPAN)).sha256 == by_the_recipe(rows[2:3])
