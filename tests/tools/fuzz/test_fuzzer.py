"""The fuzzer itself: its targets still fit the code, and it notices a fault."""

from random import Random

import pytest

from tools.fuzz import seeds
from tools.fuzz.__main__ import fuzz
from tools.fuzz.mutate import words
from tools.fuzz.scratch import Scratch
from tools.fuzz.targets import TARGETS, Target


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_accepts_a_seed_and_survives_a_mutation(name, db, tmp_path, monkeypatch):
    monkeypatch.setattr(seeds, "_SAMPLES", tmp_path)
    target, scratch = TARGETS[name], Scratch(tmp_path, db)
    sound = target.seeds()
    assert any(target.check(seed, scratch) for seed in sound)
    target.check(target.mutate(Random(1), sound), scratch)


def test_a_finding_is_named_and_its_input_kept(db, tmp_path, monkeypatch, capfd):
    seen = []

    def faulty(data, scratch):
        seen.append(data)
        raise KeyError("oops")

    monkeypatch.setitem(TARGETS, "faulty", Target(lambda: [b"a b c"], words, faulty))
    assert fuzz("faulty", 0, 7, Scratch(tmp_path, db), tmp_path) == 1
    assert [(tmp_path / "faulty-7-1").read_bytes()] == seen
    assert "KeyError at tests/tools/fuzz/test_fuzzer.py" in capfd.readouterr().out
