from itertools import permutations

import pytest

from tests.fleet_memory.derive.histories import admit, edit, seen


def test_only_new_ids_are_counted(db):
    assert admit(db, [edit(0, "a#1", id="x"), seen(0, "s", id="y"), seen(1, "t", id="y")]) == 2
    assert admit(db, [edit(0, "a#1", id="y"), seen(0, "s", id="x"), seen(0, "s", id="z")]) == 1
    assert admit(db, [edit(0, "a#1", id="x"), seen(0, "s", id="x"), seen(0, "a", id="y")]) == 0


@pytest.mark.parametrize("together", [True, False])
def test_the_lowest_claim_wins_and_then_a_known_result(db, together):
    rivals = [("2", "a", "ok"), ("1", "b", "unknown"), ("1", "b", "failed")]
    orders = [
        [seen(0, session, id=str(n), claim=claim, result=result) for claim, session, result in order]
        for n, order in enumerate(permutations(rivals))
    ]
    batches = [[copy for order in orders for copy in order]] if together else zip(*orders, strict=True)
    assert sum(admit(db, batch) for batch in batches) == 6
    assert db.execute("SELECT claim, session, result FROM observations").fetchall() == [rivals[2]] * 6


def test_text_crosses_unchanged(db):
    odd = "a\n'\"\\ \u2028 $lines \x00 é"
    admit(db, [seen(0, odd, paths=(odd,))], {odd: "p"})
    assert db.execute(
        "SELECT session, paths, root FROM observations JOIN subagents USING (session)"
    ).fetchall() == [(odd, [odd], "p")]
