from dataclasses import replace
from threading import Event

import pytest

from harness_policy.errors import RefusedError
from harness_policy.times import DAY, HOUR, MINUTE
from policy_service.config.home import Home
from policy_service.config.settings import Config
from policy_service.features.doctor.setup import check_schedules
from policy_service.features.schedules.firing import FiringResult, lock_by_hand
from policy_service.features.schedules.records import JobRecord
from policy_service.features.schedules.scheduler import ScheduledJob, Scheduler
from tests.policy_service.runtime.running import Clock
from tests.support import START


class Bench:
    """One job, and a clock that starts on a Monday at midnight."""

    def __init__(self, folder):
        self.home, self.clock, self.fired, self.may_end = Home.at(folder), Clock(), [], Event()
        self.job = ScheduledJob("rules mine", "0 9 * * 1-5", self._work)
        self.may_end.set()
        self.restart()
        self.go_to(0)

    def _work(self, job_lock):
        self.fired.append((self.clock.now - START) / HOUR)
        self.may_end.wait(60)
        return FiringResult("success")

    def restart(self):
        self.scheduler = Scheduler(self.home, self.clock, lambda: [self.job])

    def go_to(self, *moments):
        for moment in moments:
            self.clock.now = START + moment
            for thread in self.scheduler.step():
                thread.join()


@pytest.fixture
def bench(home):
    return Bench(home)


def test_a_week_of_weekdays(bench):
    bench.go_to(*range(0, 8 * DAY, HOUR))
    assert bench.fired == [day * 24 + 9 for day in (0, 1, 2, 3, 4, 7)]


def test_firings_missed_while_down_run_once(bench):
    for _ in range(2):
        bench.restart()
        bench.go_to(4 * DAY, 4 * DAY + MINUTE)
    bench.go_to(4 * DAY + 9 * HOUR)
    assert bench.fired == [96, 105]


@pytest.mark.slow
def test_a_firing_waits_for_the_one_before_also_across_a_restart(bench):
    bench.may_end.clear()
    bench.clock.now += 9 * HOUR
    (first,) = bench.scheduler.step()
    for _ in range(2):
        bench.clock.now += DAY
        assert bench.scheduler.step() == []
        bench.restart()
    with pytest.raises(RefusedError, match="never overlap"), lock_by_hand(bench.home, bench.job.name):
        pass
    assert JobRecord(bench.home, bench.job.name).latest().outcome == "running"
    bench.may_end.set()
    first.join()
    bench.go_to(58 * HOUR, 59 * HOUR)
    assert bench.fired[1:] == [58]


def test_a_firing_waits_for_one_by_hand(bench):
    with lock_by_hand(bench.home, bench.job.name):
        bench.go_to(9 * HOUR)
    bench.go_to(10 * HOUR)
    assert bench.fired == [10]


def test_a_changed_or_resumed_schedule_has_missed_nothing(bench):
    for hour, schedule in ((8, "0 7 * * *"), (9, None), (40, "0 7 * * *")):
        bench.job = replace(bench.job, schedule=schedule)
        bench.go_to(hour * HOUR)
    bench.go_to(55 * HOUR)
    assert bench.fired == [55]


def test_a_clock_that_goes_back_neither_repeats_nor_silences(bench):
    bench.go_to(9 * HOUR, 8 * HOUR, 9 * HOUR, 700 * DAY, DAY, 33 * HOUR)
    assert bench.fired == [9, 700 * 24, 33]


def test_doctor_warns_from_a_failure_until_a_success(bench):
    def refuse(job_lock):
        raise RefusedError("no room")

    def problems():
        return [each.problem for each in check_schedules(bench.home, Config(), START, is_served=True)]

    working, bench.job = bench.job, replace(bench.job, work=refuse)
    bench.go_to(9 * HOUR, 10 * HOUR, 33 * HOUR)
    (problem,) = problems()
    assert "2 failed firings" in problem
    assert problem.endswith("2026-03-03 09:00:00 UTC: failed, no room")
    bench.job = working
    bench.go_to(57 * HOUR)
    assert problems() == []
