"""SQL for the ids of derived rows, and for the node ids of `aggregates.nodes`."""

import re

from aggregates.nodes import RESERVED

_DERIVED_TYPES = ("opened", "closed", "edge_added", "edge_ended", "collision_started", "collision_ended")

DERIVED_ID = re.compile(f"({'|'.join(_DERIVED_TYPES)}):[0-9a-f]{{24}}")
IS_DERIVED_ID = f"regexp_full_match(id, '{DERIVED_ID.pattern}')"

_RESERVED_CLASS = "".join(f"\\x{{{ord(char):x}}}" for char in RESERVED)


def fingerprint(*parts: str) -> str:
    """What follows `<type>:` in a derived id. Stores and exports hold these ids, so it can never change."""
    return f"left(md5(concat_ws(' ', {', '.join(parts)})), 24)"


def run_node(run: str) -> str:
    harness = encoded(f"regexp_extract({run}, '(?s)^(.*)#', 1)")
    number = encoded(f"regexp_extract({run}, '[^#]*$')")
    return f"'run:' || {harness} || if(contains({run}, '#'), '#', '') || {number}"


def file_node(repo: str, path: str) -> str:
    return f"'file:' || {encoded(repo)} || ':' || {encoded(path)}"


def branch_node(repo: str, branch: str) -> str:
    return f"'branch:' || {encoded(repo)} || '@' || {encoded(branch)}"


def encoded(part: str) -> str:
    reserved = f"'[{_RESERVED_CLASS}]'"
    encode = f"lambda c: if(regexp_matches(c, {reserved}), url_encode(c), c)"
    chars = f"list_transform(string_split({part}, ''), {encode})"
    return f"if(regexp_matches({part}, {reserved}), array_to_string({chars}, ''), {part})"
