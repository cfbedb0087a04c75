"""The child process of a scheduled `policy sync`. It reads a `SyncOrder`, and prints one summary."""

import sys

from harness_policy.errors import RefusedError
from policy_service.config.settings import Config
from policy_service.runtime.workspace import Workspace
from policy_service.workflows.sync import SyncOrder, fetch_rules


def main() -> int:
    order = SyncOrder.model_validate_json(sys.stdin.buffer.read())
    workspace = Workspace(order.home)
    workspace.config = Config(policy_repo={order.name: order.repo})
    try:
        (repo,) = fetch_rules(workspace, order.name).repos
    except RefusedError as error:
        print(error)
        return 1
    faulty = ", ".join(check.rule for check in repo.faulty)
    print(repo.error or f"{repo.state}, at {(repo.commit or '')[:12]}{faulty and '; faulty: '}{faulty}")
    return int(repo.state == "failed")


if __name__ == "__main__":
    sys.exit(main())
