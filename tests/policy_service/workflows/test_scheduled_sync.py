from contextlib import closing

import pytest

from harness_policy.store.database import open_store
from harness_policy.times import MINUTE, clock
from policy_service.config.home import Home
from policy_service.features.doctor.setup import check_schedules
from policy_service.features.schedules.scheduler import Scheduler, job_schedules
from policy_service.runtime.service import Service
from policy_service.workflows.jobs import scheduled_jobs
from tests.policy_service.workflows.remotes import Checkout, configure, rules, workspace


def test_it_is_off_unless_set(home, tmp_path):
    configure(home, ops=tmp_path)
    assert list(job_schedules(workspace(home).config)) == ["rules mine"]


@pytest.mark.slow
def test_the_service_takes_up_new_rules_but_no_edit_of_the_settings(home, tmp_path):
    origin, place, now = Checkout(tmp_path / "origin"), Home.at(home), [clock()]
    origin.commit(rules("fresh"))
    place.config_file.write_text(
        "[memory]\nmine_schedule = 'off'\n[memory.rules]\nenforce = ['fresh']\n"
        f"[policy_repo.ops]\nremote = '{origin.path}'\nsync_schedule = '* * * * *'\n"
    )
    with open_store(place.store, write=True) as db, closing(Service(place, db, clock)) as service:
        scheduler = Scheduler(place, lambda: now[0], lambda: scheduled_jobs(service.config, service.take_up))
        scheduler.step()

        def fire():
            now[0] += MINUTE
            (thread,) = scheduler.step()
            thread.join()
            assert "fresh" in [each.rule.name for each in service.writer.running]
            return list(check_schedules(place, service.config, now[0], is_served=True))

        place.config_file.write_text("half an edit")
        assert fire() == []
        assert service.writer.policy.enforce == ("fresh",)

        origin.path.rename(tmp_path / "moved")
        (finding,) = fire()
        assert "policy sync ops has had 1 failed firing" in finding.problem
        assert "cannot fetch" in finding.problem
        assert "`harness policy sync ops`" in finding.remedy
