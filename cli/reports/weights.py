"""What `harness memory weights refresh` prints."""

from cli.output import complain
from harness_policy.text import printable
from policy_service.workflows.weights.refresh import Refresh


def print_refresh(result: Refresh) -> None:
    for warning in result.warnings:
        complain("warning", warning)
    if result.changes:
        width = max(len(name) for name in ("Model", *(each.model for each in result.changes)))
        print(f"{'Model':<{width}}  Starting weight")
        for each in result.changes:
            print(f"{printable(each.model):<{width}}  {each.before:.2f} -> {each.after:.2f}")
        print()
    endings = {
        "unchanged": f"The policy repo {result.policy_repo} already has these scores.",
        "dry_run": "Nothing was pushed or opened.",
        "opened": f"Opened {result.url}; it applies once it is merged and `harness policy sync` has run.",
        "already_open": f"Already proposed in {result.url}",
        "declined": f"These scores were declined in {result.url}; reopen that to take them after all.",
    }
    print(printable(endings[result.state]))
