"""Node ids, as graph events and rule targets spell them: `<kind>:<key>`."""

import re
from urllib.parse import quote

_RESERVED = re.compile(r"[%#@:\s]")


def encode_part(part: str) -> str:
    """Percent-encode the characters that separate the parts of a key."""
    return _RESERVED.sub(lambda found: quote(found.group()), part)


def run_node(run: str) -> str:
    harness, separator, number = run.rpartition("#")
    return f"run:{encode_part(harness)}{separator}{encode_part(number)}"


def file_node(repo: str, path: str) -> str:
    return f"file:{encode_part(repo)}:{encode_part(path)}"


def branch_node(repo: str, branch: str) -> str:
    return f"branch:{encode_part(repo)}@{encode_part(branch)}"
