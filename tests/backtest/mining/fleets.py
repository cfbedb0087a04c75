"""Small synthetic fleets as native events: noise, with a sign planted in the runs that end badly."""

from random import Random

from tests.support import event

_TOOLS = {"read": "Read", "search": "Grep", "edit": "Edit", "exec": "Bash", "verify": "Bash"}


def call(random, action=None, **fields):
    action = action or random.choice(list(_TOOLS))
    return {
        "action": action,
        "tool": _TOOLS[action],
        "result": random.choices(["ok", "failed", "denied"], [88, 9, 3])[0],
        "digest": f"d{random.randrange(5000)}",
        "paths": [f"src/f{random.randrange(60)}.py"] if action in ("read", "edit") else [],
        "programs": [random.choice(["git", "make", "ls"])] if action == "exec" else [],
        "tokens": random.randrange(100, 3000),
    } | fields


_COMMANDS = ["git status", "git diff --stat", "make build", "gh pr view 7", "docker compose up", "ls src"]


def running(random, command, **fields):
    return call(random, "exec", commands=[command], programs=[command.split()[0]], **fields)


def with_starts(events):
    """Each call also gets its start, as from a transcript."""
    found = []
    for number, each in enumerate(events):
        if each["type"] == "tool":
            each = {"id": f"agent:c{number}"} | each
            start = {key: value for key, value in each.items() if key not in ("result", "tokens")}
            found.append(start | {"type": "call", "id": f"attempt:{each['id']}"})
        found.append(each)
    return found


def refusing(seed, plant=None, share=0.05, runs=40):
    """The person refuses that share of calls at random, in bursts, and nine in ten of those of `plant`."""
    random, events = Random(seed), []
    for number in range(runs):
        steps = [random.choice([running(random, random.choice(_COMMANDS)), call(random)]) for _ in range(15)]
        planted = random.randrange(15) if plant and random.random() < 0.3 else None
        is_refused = False
        for place, step in enumerate(steps):
            step = plant(random) if place == planted else step
            is_refused = random.random() < (0.9 if place == planted else 0.5 if is_refused else share)
            at, key, own = number * 3600 + place * 30, f"{number}-{place}", {"run": f"h#{number}"}
            step |= {"result": "denied" if is_refused else "ok", "id": f"agent:{key}"}
            events.append(
                event(at, **own) | step | {"changed_paths": step["paths"] * (step["action"] == "edit")}
            )
            if is_refused:
                events.append(event(at, "mark", mark="refusal", id=f"agent:refusal:{key}", **own))
    return with_starts(events)


def _repeated_failure(random):
    digest = f"r{random.random()}"
    return [call(random, "exec", result="failed", digest=digest) for _ in range(random.randint(3, 5))]


SIGNS = {
    "repeated failure": _repeated_failure,
    "denials": lambda r: [call(r, result="denied") for _ in range(r.randint(5, 8))],
    "many files": lambda r: [
        call(r, "edit", paths=[f"gen/{r.random()}" for _ in range(5)]) for _ in range(2)
    ],
    "one file": lambda r: [call(r, "edit", paths=[f"src/f{n}.py"]) for n in [r.randrange(60)] * 5],
    "tool": lambda r: [call(r, "exec", tool="mcp__db__migrate")],
    "path": lambda r: [call(r, "edit", paths=["db/schema.sql"])],
    "token burn": lambda r: [call(r, tokens=r.randrange(20_000, 40_000)) for _ in range(3)],
    "compactions": lambda r: [{"type": "mark", "mark": "compaction"}] * 3,
}


def fleet(seed, plants, runs=150, bad_share=0.3, length=lambda random: random.randint(8, 20)):
    """`plants` pairs an ending with a function that gives its sign, or with None for no sign."""
    random, events = Random(seed), []
    for number in range(runs):
        ending, plant = random.choice(plants) if random.random() < bad_share else ("success", None)
        steps = [call(random) for _ in range(length(random))]
        if plant:
            place = random.randint(0, len(steps) - 3)
            steps[place:place] = plant(random)
        if number % 7 == 0:
            steps.insert(1, {"type": "mark", "mark": "compaction"})
        unsupervised = any(name == "red_turn" for name, _ in plants)
        if unsupervised:
            steps.append(call(random, "verify", result="failed" if ending == "red_turn" else "ok"))
            steps += [{"type": "mark", "mark": "turn-end"}, {"type": "closed"}]
        elif ending == "loop_stopped":
            steps += [{"type": "loop_stopped"}, {"type": "closed", "outcome": "cancelled"}]
        elif ending == "collision":
            steps += [
                {"type": "collision_started", "scope": "branch"},
                {"type": "closed", "outcome": "success"},
            ]
        else:
            steps.append({"type": "closed", "outcome": ending})
        at, harness = number * 3600, f"h{random.randrange(6)}"
        for step in [{"type": "opened"}, *steps]:
            at += random.uniform(5, 40)
            own = {"unsupervised": True} if unsupervised else {}
            events.append(event(at, harness=harness, run=f"{harness}#{number}", **own) | step)
    return events
