import json

from harness_policy.times import DAY, clock
from policy_service.config.home import Home
from policy_service.config.loading import load_config
from policy_service.features.schedules.scheduler import Scheduler
from policy_service.workflows.jobs import scheduled_jobs


def table(name, command, **keys):
    keys = {
        "command": command,
        "prompt": "Look.",
        "model": "m-1",
        "max_cost_usd": 0.5,
        "timeout": "2m",
    } | keys
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None]
    return f"[one_shot.{name}]\n" + "".join(lines)


def served_years_ago(folder):
    """Every schedule has then missed a firing, so the next service fires it at once."""
    home = Home.at(folder)
    Scheduler(home, lambda: clock() - 800 * DAY, lambda: scheduled_jobs(load_config(home.config_file))).step()
