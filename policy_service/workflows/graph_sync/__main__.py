"""A scheduled sync. Standard input names the configuration and state folders; the output is one summary."""

import json
import sys
from pathlib import Path

from harness_policy.errors import RefusedError
from harness_policy.text import counted
from policy_service.config.home import Home
from policy_service.rpc.connect import connect
from policy_service.workflows.graph_sync.run import sync_graph

try:
    done = sync_graph(connect(home=Home(*map(Path, json.load(sys.stdin)))))
except RefusedError as error:
    print(error)
    sys.exit(1)
failures = [f"{repo.name}: {repo.error}" for repo in done.repos if repo.error]
print("; ".join([f"synced {counted(len(done.repos) - len(failures), 'repo')}", *failures]))
sys.exit(0 if done.ok else 1)
