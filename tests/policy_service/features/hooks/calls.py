"""Hook input as the agents document it, and a policy that enforces the rules that a test names."""

from tests.support import write_rule

AGENTS = ("claude-code", "codex")
FORCE_PUSH = "git push --force origin main"


def hook_input(agent, event, session="s1", **fields):
    common = {"session_id": session, "cwd": "/w/app", "hook_event_name": event, "permission_mode": "default"}
    if agent == "codex":
        return common | {"transcript_path": None, "turn_id": "t1", "model": "m"} | fields
    return common | {"transcript_path": f"/w/none/{session}.jsonl"} | fields


def tool_call(agent, command, session="s1", call="c1", **fields):
    tool = {"tool_name": "Bash", "tool_use_id": f"{session}-{call}", "tool_input": {"command": command}}
    return hook_input(agent, "PreToolUse", session, **(tool | fields))


def prompt(agent, session="s1", **fields):
    return hook_input(agent, "UserPromptSubmit", session, prompt="go on", **fields)


def session_start(agent, session="s1", source="startup", **fields):
    return hook_input(agent, "SessionStart", session, source=source, **fields)


STOPPER = "no-force-push"


def write_stopper(home):
    when = 'event.type == "attempt" && ("force-push" in event.flags || "skips-hooks" in event.flags)'
    write_rule(home / "rules", when, STOPPER, level="stop", cooldown="1m")


def configure(home, *enforce):
    """A service that is down stays so."""
    if STOPPER in enforce:
        write_stopper(home)
    (home / "policy.toml").write_text(
        f"[service]\non_demand = false\n[memory.rules]\nenforce = {list(enforce)}\n"
    )


def enforce_on_commits(home, level, target):
    when = 'event.type == "attempt" && "commit" in event.flags'
    write_rule(home / "rules", when, level=level, target=target, cooldown="1m")
    configure(home, "r")
