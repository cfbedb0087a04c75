"""Node ids, as the graph, its events, rule targets and facts spell them: `<kind>:<key>`."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from harness_policy.errors import UsageError, did_you_mean
from harness_policy.text import storable

RESERVED = "%#@:" + "".join(filter(str.isspace, map(chr, range(0x3001))))
"""What is percent-encoded in a part of a key. U+3000 is the last kind of space."""
_ENCODED = {char: quote(char) for char in RESERVED}
_ANY_RESERVED = re.compile(f"[{RESERVED}]")

# For each kind, the names of its key's parts, and what stands between them.
_KEYS: dict[str, tuple[tuple[str, ...], str]] = {
    "harness": (("name",), ""),
    "run": (("harness", "id"), "#"),
    "session": (("adapter", "id"), "/"),
    "repo": (("repo",), ""),
    "tool": (("name",), ""),
    "skill": (("name",), ""),
    "trigger": (("name",), ""),
    "file": (("repo", "path"), ":"),
    "commit": (("repo", "sha"), "@"),
    "pull_request": (("repo", "number"), "#"),
    "branch": (("repo", "branch"), "@"),
    "train": (("repo", "branch"), "@"),
    "dependency": (("ecosystem", "module"), "/"),
}
NODE_KINDS = tuple(_KEYS)

# Native events may name a run without a harness, or a session without an adapter.
_FIRST_PART_OPTIONAL = ("run", "session")
_LAST_PART = {
    "commit": (re.compile("[0-9a-f]{40}|[0-9a-f]{64}"), "a full hash in lower case"),
    "pull_request": (re.compile("[1-9][0-9]{0,17}"), "a number"),
}


@dataclass(frozen=True)
class Node:
    """The name of a node of the fleet's graph, split into its kind and its parts."""

    kind: str
    parts: tuple[str, ...]
    """Of the key, decoded: for a file, the repo and the path."""

    @property
    def id(self) -> str:
        return node_id(self.kind, *self.parts)

    @property
    def repo(self) -> str:
        """The repo that the key names, or "" for a kind that belongs to none."""
        return self.parts[0] if _KEYS[self.kind][0][0] == "repo" else ""


def encode_part(part: str) -> str:
    """Percent-encode the characters that separate the parts of a key."""
    return _ANY_RESERVED.sub(lambda found: _ENCODED[found[0]], part)


def node_id(kind: str, *parts: str | int) -> str:
    """As in `node_id("pull_request", repo, 7)`."""
    return f"{kind}:{_KEYS[kind][1].join(encode_part(str(part)) for part in parts)}"


def run_node(run: str) -> str:
    harness, separator, number = run.rpartition("#")
    return f"run:{encode_part(harness)}{separator}{encode_part(number)}"


def file_node(repo: str, path: str) -> str:
    return node_id("file", repo, path)


def branch_node(repo: str, branch: str) -> str:
    return node_id("branch", repo, branch)


def parse_node(text: str) -> Node:
    """Read an id, also one typed without its percent-encoding. Store and compare the result's `id`."""
    text = storable(text)
    kind, colon, key = text.partition(":")
    if not colon or kind not in _KEYS:
        hint = (colon and did_you_mean(kind, _KEYS)) or f"; the kinds are {', '.join(_KEYS)}"
        raise UsageError(f'"{text[:200]}" is no node id, which is written <kind>:<key>{hint}')
    names, separator = _KEYS[kind]
    split = key.rsplit if kind == "run" else key.split
    parts = tuple(map(unquote, split(separator, 1) if separator else [key]))
    complete = parts[-1] if kind in _FIRST_PART_OPTIONAL else len(parts) == len(names) and all(parts)
    pattern, meaning = _LAST_PART.get(kind, (None, ""))
    if not complete or (pattern and not pattern.fullmatch(parts[-1])):
        form = separator.join(f"<{name}>" for name in names)
        rule = f", where <{names[-1]}> is {meaning}" if meaning else ""
        raise UsageError(f'"{text[:200]}" is no node id; write {kind}:{form}{rule}')
    return Node(kind, parts)
