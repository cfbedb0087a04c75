"""A store in which a policy repo's rules have served part of their shadow period."""

from harness_policy.times import MINUTE
from tests.policy_service.runtime.running import running
from tests.policy_service.workflows.remotes import Checkout, configure, sync_only
from tests.review import MESSAGE
from tests.support import rule_text

NAMES = {"harness": "quokka", "repo": "github.com/zebra/wombat", "branch": "feat/narwhal"}


def serve_shadow(home, remote):
    """`noisy` is enforced and fires three times. `edit-conflict` replaces a starter, and never fires."""
    Checkout(remote).commit(
        {
            "rules/noisy.toml": rule_text("event.is_error", "noisy", level="stop", message=MESSAGE),
            "rules/edit-conflict.toml": rule_text('event.tool == "none"', "edit-conflict"),
        }
    )
    configure(home, {"enforce": ["noisy"], "journal_retention": "3650d"}, ops=remote)
    sync_only(home)
    with running(home) as live:
        for number in range(3):
            live.send(id=f"lemur-{number}", run=f"quokka#ibex{number}", is_error=True, **NAMES)
        live.wait(2 * MINUTE)
