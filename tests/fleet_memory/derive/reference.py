"""A naive derivation: it walks the history instant by instant, and compares every run with every other."""

from collections import defaultdict
from hashlib import md5
from itertools import combinations

from msgspec.structs import asdict

from harness_policy.nodes import branch_node, file_node, run_node
from harness_policy.times import DAY, MINUTE
from tests.fleet_memory.derive.histories import without_empty

IDLE = 30 * MINUTE
EDGES = {"edit": "edited", "read": "read", "verify": "verified"}


def derived_id(type, *parts):
    return f"{type}:{md5(' '.join(map(str, parts)).encode()).hexdigest()[:24]}"


def expected_journal(items, parents, window, now):
    """Every row by its id, without `seq` and `origin`."""
    events = [item for item in items if isinstance(item, dict)]
    events += attributed([item for item in items if not isinstance(item, dict)], parents, now)
    rows = [without_empty(row) for row in events + Graph(window, now).walk(events)]
    return {row["id"]: row for row in rows}


def attributed(observations, parents, now):
    best = {}
    for seen in sorted(observations, key=lambda o: (o.claim, o.result == "unknown", o.file_born_us)):
        best.setdefault(seen.id, seen)
    sessions = defaultdict(list)
    for seen in sorted(best.values(), key=lambda o: (o.at_us, o.type != "attempt", o.id)):
        root = seen.session
        while root in parents:
            root = parents[root]
        sessions[root].append(seen)
    rows = []
    for session, calls in sessions.items():
        runs = []
        for seen in calls:
            if not runs or seen.at_us - events_of(runs[-1])[-1].at_us >= IDLE:
                runs.append([])
            runs[-1].append(seen)
        for run in runs:
            rows += run_rows(run, session, events_of(calls)[0], now)
    return rows


def events_of(calls):
    """Plain starts count only where there is nothing else."""
    return [seen for seen in calls if not seen.is_plain_start] or calls


def run_rows(calls, session, opening, now):
    first, last = events_of(calls)[0], events_of(calls)[-1]
    harness = f"{opening.adapter}/{opening.project}"
    name = first.id.removeprefix("attempt:") if first.is_plain_start else first.id
    run = f"{harness}#{md5(name.encode()).hexdigest()[:12]}"
    common = {"kind": "run_event", "harness": harness, "run": run, "session": session, "unsupervised": True}

    def end(type, at_us, seen, **more):
        place = {"adapter": opening.adapter, "repo": seen.repo, "branch": seen.branch}
        return common | place | more | {"id": derived_id(type, run), "type": type, "at_us": at_us}

    rows = [] if first.is_plain_start else [end("opened", first.at_us, first)]
    for seen in calls:
        row = {
            name: list(value) if isinstance(value, tuple) else value for name, value in asdict(seen).items()
        }
        row |= {
            "project": "",
            "claim": "",
            "file_born_us": 0,
            "is_error": seen.result == "failed",
            "path": "".join(seen.paths[:1]),
        }
        rows.append(row | common | ({"kind": "call", "type": "call"} if seen.is_plain_start else {}))
    if not last.is_plain_start and last.at_us + IDLE <= now:
        rows.append(end("closed", last.at_us + IDLE, last, duration_ms=(last.at_us - first.at_us) // 1000))
    return rows


def context(event):
    return [event.get(name, "") for name in ("repo", "branch", "session", "harness")]


def graph_row(type, at_us, event, node, path):
    repo, branch, session, harness = context(event)
    return {
        "kind": "graph_event", "type": type, "at_us": at_us, "from": run_node(event["run"]), "to": node,
        "run": event["run"], "repo": repo, "branch": branch, "session": session, "harness": harness,
        "path": path, "paths": [path] if path else [],
    }  # fmt: skip


class Graph:
    def __init__(self, window, now):
        self.window, self.now = window, now
        self.first, self.last, self.closed = {}, {}, set()
        self.edges = {}
        self.stays = {}  # (node, run) -> the event that began the stay, its path, and when it expires
        self.colliding = {}  # node -> the stays that collide there, by run
        self.previous = {}  # `last` as it was at the instant before
        self.rows = []

    def walk(self, events):
        events = sorted(
            (event for event in events if event.get("run") and event["kind"] != "call"), key=context
        )
        delays = (0, self.window, IDLE, DAY)
        for instant in sorted({event["at_us"] + delay for event in events for delay in delays}):
            current = [e for e in events if e["at_us"] == instant and e["run"] not in self.closed]
            for event in current:
                self.first.setdefault(event["run"], instant)
                self.last[event["run"]] = instant
                if event["type"] != "closed" and event.get("repo"):
                    self.touch(event, instant)
                    self.enter_branch(event, instant)
            for run in {event["run"] for event in current if event["type"] == "closed"}:
                self.close(run, instant)
            lapsed = {key for key, stay in self.stays.items() if stay["expires"] == instant}
            for key in lapsed:
                del self.stays[key]
            self.settle(instant, lapsed)
        return self.rows

    def stay(self, node, path, event, expires):
        self.stays.setdefault((node, event["run"]), {"event": event, "path": path})["expires"] = expires

    def touch(self, event, instant):
        edge = EDGES.get(event.get("action"))
        if event["type"] != "tool" or not edge or event["result"] == "denied":
            return
        if edge == "edited" and event["result"] == "failed":
            return
        for path in event.get("paths", ()):
            node = file_node(event["repo"], path)
            if (event["run"], edge, node) not in self.edges:
                self.edges[event["run"], edge, node] = event, path
                self.edge_row("edge_added", instant, event["run"], edge, node)
            if edge == "edited":
                self.stay(node, path, event, instant + self.window)

    def edge_row(self, type, instant, run, edge, node):
        event, path = self.edges[run, edge, node]
        id = derived_id(type, run_node(run), edge, node)
        self.rows.append(graph_row(type, instant, event, node, path) | {"edge": edge, "id": id})

    def enter_branch(self, event, instant):
        if not event.get("branch"):
            return
        node = branch_node(event["repo"], event["branch"])
        for other, run in list(self.stays):
            if run == event["run"] and other.startswith("branch:") and other != node:
                del self.stays[other, run]
        if event["branch"] not in ("main", "master", "trunk"):
            self.stay(node, "", event, instant + (IDLE if event.get("unsupervised") else DAY))

    def close(self, run, instant):
        self.closed.add(run)
        self.stays = {key: stay for key, stay in self.stays.items() if key[1] != run}
        for key in self.edges:
            if key[0] == run:
                self.edge_row("edge_ended", instant, *key)

    def counts(self, stay, other):
        event = stay["event"]
        return not event.get("unsupervised") or self.last[event["run"]] > self.first[other]

    def settle(self, instant, lapsed):
        colliding = defaultdict(dict)
        for ((node, a), stay_a), ((other_node, b), stay_b) in combinations(self.stays.items(), 2):
            one, two = stay_a["event"], stay_b["event"]
            supervised = not one.get("unsupervised") and not two.get("unsupervised")
            if node != other_node or (supervised and one["harness"] == two["harness"]):
                continue
            if self.counts(stay_a, b) and self.counts(stay_b, a):
                colliding[node] |= {a: stay_a, b: stay_b}
        for node in colliding.keys() - self.colliding.keys():
            stays = colliding[node]
            self.collision_row("collision_started", instant, node, stays, self.starters(stays, instant))
        for node in self.colliding.keys() - colliding.keys():
            stays = self.colliding[node]
            gone = [run for run, stay in stays.items() if self.stays.get((node, run)) is not stay]
            left = [run for run in gone if (node, run) not in lapsed]
            if left or instant <= self.now:
                self.collision_row("collision_ended", instant, node, stays, left or gone)
        self.colliding = colliding
        self.previous = dict(self.last)

    def starters(self, stays, instant):
        """The runs that have just arrived, or have just come to count for a run that they collide with."""
        return [
            run
            for run, stay in stays.items()
            if stay["event"]["at_us"] == instant
            or any(
                stay["event"].get("unsupervised")
                and self.previous[run] <= self.first[other] < self.last[run]
                and self.counts(stays[other], run)
                for other in stays
                if other != run
            )
        ]

    def collision_row(self, type, instant, node, stays, causes):
        cause = stays[max(causes, key=lambda run: (self.first[run], run))]
        self.rows.append(
            graph_row(type, instant, cause["event"], node, cause["path"])
            | {"id": derived_id(type, node, instant), "scope": node.partition(":")[0], "runs": sorted(stays)}
            | {"harnesses": sorted({stay["event"]["harness"] for stay in stays.values()})}
        )
