"""Small fleets, sent through the API of a home with no service."""

import json

from harness_policy.times import SECOND
from policy_service.api.events import SendRequest
from policy_service.api.graph import NeighborsRequest
from policy_service.api.groups import Api
from policy_service.config.home import Home
from policy_service.runtime.workspace import Workspace
from tests.support import START, event

REPO = "forge.example/acme/api"


def act(seconds, run="h#1", event_type="tool", **fields):
    return event(
        seconds, event_type, **{"run": run, "harness": run.rpartition("#")[0], "repo": REPO} | fields
    )


def edit(seconds, run="h#1", path="app.py", **fields):
    return act(seconds, run, tool="Edit", action="edit", paths=[path], flags=["code-edit"], **fields)


def verify(seconds, run="h#1", result="ok", **fields):
    return act(seconds, run, tool="Bash", action="verify", result=result, programs=["pytest"], **fields)


def queue(seconds, event_type, number=7):
    ends = {"from": f"pull_request:{REPO}#{number}", "to": f"train:{REPO}@main"}
    return {"at": event(seconds)["at"], "type": event_type, "edge": "queued", "repo": REPO, **ends}


def api_at(home, seconds=3600):
    return Api(Workspace(Home.at(home), now=lambda: START + seconds * SECOND))


def send(api, *events):
    result = api.events.send(SendRequest(lines="\n".join(map(json.dumps, events))))
    assert result.problems == []
    return api


def around(api, node, **options):
    """By kind of edge, each neighbour with the seconds of its edge's start and end."""

    def seconds(time):
        return time and round(time.timestamp() - START / SECOND)

    return {
        group.edge: [(each.node, seconds(each.since), seconds(each.until)) for each in group.neighbors]
        for group in api.graph.neighbors(NeighborsRequest(node=node, **options)).groups
    }
