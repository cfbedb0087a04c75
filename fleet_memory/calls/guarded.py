"""The files that the guard and the agents keep for themselves."""

import os
import re
from functools import lru_cache

_AGENT_FOLDERS = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME")
_AGENT = rf"(?:\.(?:claude|codex|gemini|copilot)|\$\{{?(?:{'|'.join(_AGENT_FOLDERS)})\b[^/]*(?:/\.\w+\}})?)"
_NOTES = re.compile(
    rf"/{_AGENT}/(?:(?:plans|todos|tasks|memory|memories|agent-memory|projects/[^/]+/memory)/|(?:CLAUDE|AGENTS|GEMINI)\.md$)"
    r"|/\.gemini/tmp/[^/]+/(?!chats/)|/\.copilot/session-state/[^/]+/(?!events\.jsonl)"
)
_HOOK_SETTINGS = re.compile(
    rf"(?:^|/){_AGENT}(?:/(?:settings[\w.*]*\.json|settings\*|hooks\.json|\*(?:\.json)?|(?P<mixed>config\.toml)))?/?$"
    r"|(?:^|/)(?:\.copilot|\$\{?COPILOT_HOME\b[^/]*)/hooks(?:/(?:harness-policy\.json|\*(?:\.json)?))?/?$"
    r"|/(?:claude-code|ClaudeCode)/managed-settings\.json$"
    r"|(?:^|/)(?:\.config/opencode|\$\{?XDG_CONFIG_HOME\b.*/opencode|\$\{?OPENCODE_CONFIG_DIR\b[^/]*)"
    r"(?:/plugins)?(?:/\*(?:\.js)?)?/?$"
)
_OWN = re.compile(
    r"(?:/\.config|/\.local/state|/Application Support|\$\{?XDG_(?:CONFIG|STATE)_HOME\b[^}]*?\}?)\}?"
    r"/harness-policy(?:/|$)"
    r"|\$\{?HARNESS_POLICY_HOME\b|/(?:systemd/\w+|LaunchAgents)/harness-policy\.(?:service|plist)"
    r"|/plugins/harness-policy\.js$"
)
_IN_OWN_FOLDER = re.compile(
    r"(?:/(?:policy\.toml|\*|(?:rules|policy-repos)(?:/.*)?|journal\..*|service\.sock))?"
)
_ABOUT_HOOKS = re.compile(r"hook|harness", re.I)
_OTHER_SETTING = re.compile(r"permissions|allow|\b(?:Bash|Read|WebFetch)\(|model|statusLine|[pP]lugins")


def is_agents_note(path: str) -> bool:
    """A plan or a memory, which an agent keeps in its own folder."""
    return bool(_NOTES.search(path))


def is_guards_own(path: str) -> bool:
    """The configuration, store or service unit: in the usual places, or where this process has them."""
    if "harness" in path.lower() and _OWN.search(path):
        return True
    home = os.environ.get("HARNESS_POLICY_HOME", "").rstrip("/")
    if home and path.startswith(home) and _IN_OWN_FOLDER.fullmatch(path, len(home)):
        return True
    return "/harness-policy" in path and any(
        f"{path}/".startswith(f"{os.environ.get(name)}/harness-policy/")
        for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME")
    )


@lru_cache(4096)
def _as_hook_settings(path: str) -> re.Match[str] | None:
    return _HOOK_SETTINGS.search(path)


def hook_settings_owner(path: str, edit: str) -> str | None:
    """The folder that has these hook settings. `edit` is the text of the change, where that is known."""
    for variable in _AGENT_FOLDERS if path.endswith((".json", ".toml")) else ():
        if (folder := os.environ.get(variable)) and path.startswith(f"{folder}/"):
            path = f"${variable}{path.removeprefix(folder)}"
    found = _as_hook_settings(path)
    if not found:
        return None
    is_partial = "old_string" in edit or "*** Update File" in edit
    if (
        edit
        and not _ABOUT_HOOKS.search(edit)
        and (found["mixed"] or (is_partial and _OTHER_SETTING.search(edit)))
    ):
        return None
    return path[: found.start()]
