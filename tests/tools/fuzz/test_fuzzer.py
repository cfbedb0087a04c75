"""The fuzzer without its engine: its targets still fit the code, and it notices a fault."""

from itertools import islice
from random import Random

import pytest

from tools.fuzz import seeds
from tools.fuzz.campaign import BATCH, Campaign, Target
from tools.fuzz.mutate import words
from tools.fuzz.scratch import opened_scratch
from tools.fuzz.targets import TARGETS


@pytest.fixture
def scratch(tmp_path):
    with opened_scratch(tmp_path / "scratch") as opened:
        yield opened


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_accepts_its_seeds_and_survives_a_mutation(name, scratch, monkeypatch):
    monkeypatch.setattr(seeds, "_SAMPLES", scratch.folder)
    target = TARGETS[name]
    sound = target.seeds()
    accepted = list(islice((seed for seed in sound if target.check(seed, scratch)), 2))
    assert accepted
    target.check(target.mutate(Random(1), accepted[0], sound), scratch)
    if target.check_batch:
        target.check_batch(accepted, scratch)


@pytest.mark.parametrize("in_batch", [False, True])
def test_a_finding_is_named_once_and_its_input_kept(in_batch, scratch, tmp_path, capfd):
    def check(data, scratch):
        return in_batch or int(data) >= 0

    def check_batch(inputs, scratch):
        list(map(int, inputs))

    campaign = Campaign("faulty", Target(list, words, check, check_batch), scratch, tmp_path)
    for number in range(BATCH + 50):
        campaign.feed(b"odd" if number % 100 == 37 else b"1")
    campaign.flush()
    assert [file.read_bytes() for file in tmp_path.glob("faulty-*")] == [b"odd"]
    assert capfd.readouterr().out.count("ValueError at tests/tools/fuzz/test_fuzzer.py") == 1
