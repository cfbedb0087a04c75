"""Taking out of format 1 the words that it kept as programs and paths although they may be secrets.

Each becomes `<secret-N>`. Equal words stay equal, so counts, edges, cooldowns and holds are what they were.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from harness_policy.credentials import (
    SHELL_KEYWORDS,
    has_known_extension,
    is_known_program,
    is_path,
    is_program,
    is_skill,
    looks_like_credential,
    looks_like_password,
)
from harness_policy.store.backup import replace_with_copy
from harness_policy.store.sql import Database, run, scalar, transaction

_STAND_IN = "<secret-"
_EVENTS = ("journal", "superseded", "held_events")
_NODES = (("presences", "node"), ("stale_nodes", "node"), ("carried_edges", "to"), ("fires", "target"))
_FIRE_IDS = (("fires", "id"), ("holds", "fire_id"), ("actions", "fire_id"), ("verdicts", "fire_id"))
_PROPOSAL_TEXTS = ("description", "text", "tests", "rationale", "backtest")

# Whether the row's words were cut out of a command. Those of a file tool, or of the operator's own
# source, are vouched for, wherever else they stand.
_FROM_SHELL = """len(programs) > 0 AND (origin <> 'native'
    OR tool IN ('Bash', 'bash', 'exec_command', 'shell', 'shell_command', 'local_shell',
                'Monitor', 'exec'))"""
_WORDS = f"""
    SELECT unnest(programs), true, {_FROM_SHELL}, '' FROM {{0}} UNION
    SELECT unnest(paths), false, {_FROM_SHELL},
        CASE WHEN action = 'verify' THEN 'check'
            WHEN list_has_any(programs, ['sed', 'gsed']) THEN 'sed' ELSE '' END
    FROM {{0}} WHERE kind = 'run_event'"""
_OBSERVED = "(SELECT *, 'transcript' AS origin, 'run_event' AS kind FROM observations)"
# As `fleet_memory.derive` makes them. Such an id is a hash of the word.
_NEW_ID = """type || ':' || left(md5(
    if(type ^@ 'edge', concat_ws(' ', "from", edge, "to"), concat_ws(' ', "to", at_us))), 24)"""
_IS_RENAMED = r"""kind = 'graph_event' AND contains("to", ':<secret-')
    AND regexp_full_match(id, '(edge|collision)_\w+:[0-9a-f]{24}')"""

_NAME = re.compile(r"\w[\w.+-]*")
_SED_SCRIPT = re.compile(r"(?:^|/)(?:s/[^/]+/[^/]+$|s/[^/.]+$|[\d$]+,[\d$s]*/)")
_NODE = re.compile(r"(file:[^:]*:|tool:|skill:)(.+)", re.S)
_EPISODE_NAMES = re.compile(
    r"(?<=^Last check: ).*(?=, \w+\.$)|(?<=^One call of ).*(?= failed \d+ times\.$)"
    r"|(?<=^Edited: )(?P<paths>.*?)(?=(?: and [\d,]+ more)?\.$)",
    re.M,
)


class _Secrets:
    """What stands in for each word. One that no call shows any more is judged by its form alone."""

    def __init__(self, db: Database, tables: list[str]) -> None:
        self.stand_ins: dict[str, str] = {}
        self.programs: dict[str, str] = {}
        self.paths: dict[str, str] = {}
        query = " UNION ".join(_WORDS.format(table) for table in tables)
        vouched = set()
        for word, is_run, from_shell, use in db.execute(f"FROM ({query}) ORDER BY 3, 1, 2, 4").fetchall():
            if not from_shell and not looks_like_credential(word):
                vouched.add((is_run, word))
            elif (is_run, word) not in vouched and not (
                _was_program(word) if is_run else _was_path(word, use)
            ):
                self._note(word, self.programs if is_run else self.paths)
        self._real_paths = {word for is_run, word in vouched if not is_run}

    def _note(self, word: str, found: dict[str, str]) -> str:
        if _STAND_IN not in word:
            stand_in = self.stand_ins.setdefault(word, f"{_STAND_IN}{len(self.stand_ins) + 1}>")
            found[word] = f"skill:{stand_in}" if word.startswith("skill:") else stand_in
        return found.get(word, word)

    def path(self, word: str) -> str:
        is_real = word not in self.paths and (not word or word in self._real_paths or is_path(word))
        return word if is_real else self._note(word, self.paths)

    def tool(self, word: str) -> str:
        """A program, or the name of an agent's tool."""
        is_real = word not in self.programs and (
            "__" in word or (word.isalpha() and not looks_like_credential(word)) or _was_program(word)
        )
        return word if is_real else self._note(word, self.programs)

    def node(self, node: str) -> str:
        if not (found := _NODE.fullmatch(node)):
            return node
        start, name = found[1], unquote(found[2])
        if start == "skill:":
            return node if self.tool(start + name) == start + name else self.tool(start + name)
        clean = self.tool(name) if start == "tool:" else self.path(name)
        return node if clean == name else start + clean

    def text(self, text: str) -> str:
        for word in sorted((each for each in self.stand_ins if each in text), key=len, reverse=True):
            if len(word) > 3:
                text = re.sub(rf"(?<![\w/-]){re.escape(word)}(?![\w/-])", self.stand_ins[word], text)
        return text

    def episode(self, text: str) -> str:
        def cleaned(found: re.Match[str]) -> str:
            clean = self.path if found["paths"] else self.tool
            return ", ".join(
                self._clipped(each) if "…" in each else clean(each)
                for each in self.text(found[0]).split(", ")
            )

        return _EPISODE_NAMES.sub(cleaned, text)

    def _clipped(self, name: str) -> str:
        head, _, tail = name.partition("…")
        for word, stand_in in self.stand_ins.items():
            if (len(head) > 3 and word.startswith(head)) or (len(tail) > 3 and word.endswith(tail)):
                return stand_in
        return self._note(name, {}) if looks_like_credential(head) or looks_like_credential(tail) else name

    def state(self, state: bytes) -> bytes:
        """A reader keeps the calls that wait for their results."""
        kept, changed = msgspec.msgpack.decode(state), False
        for call in (waiting["call"] for waiting in kept["waiting"].values()):
            programs, paths = call.get("programs", []), call.get("paths", [])
            use = "check" if call["action"] == "verify" else "sed" if "sed" in programs else ""
            for position, word in enumerate(programs):
                if not _was_program(word):
                    programs[position], changed = self._note(word, self.programs), True
            for position, word in enumerate(paths):
                if not _was_path(word, use) if programs else looks_like_credential(word):
                    paths[position], changed = self._note(word, self.paths), True
        return msgspec.msgpack.encode(kept) if changed else state


def _was_program(word: str) -> bool:
    if word.startswith("skill:"):
        return is_skill(word.removeprefix("skill:"))
    if not _NAME.fullmatch(word):
        return not any(map(looks_like_credential, word.split()))
    return word in SHELL_KEYWORDS or (is_program(word) and (word.islower() or is_known_program(word)))


def _was_path(word: str, use: str) -> bool:
    if use == "check" and not has_known_extension(word):
        return "/" in word and not looks_like_password(word.rpartition("/")[2]) and is_path(word)
    return is_path(word) and not (use == "sed" and _SED_SCRIPT.search(word))


def clean_store(db: Database, path: Path) -> None:
    """Clean the format 1 store that `db` has open at `path`, and leave no old bytes in its file.

    Close `db` next. The store is still of format 1, so that whatever is cut short is done again.
    """
    with transaction(db):
        secrets = _Secrets(db, [*_EVENTS, _OBSERVED])
        _rewrite(
            db,
            "transcript_cursors",
            "state",
            secrets.state,
            "adapter IN ('claude-code', 'codex') AND state <> ''",
        )
        if secrets.stand_ins:
            # Another provider holds its episodes itself, and is given them again.
            query = """UPDATE episode_ledger SET last_seq = 0 WHERE provider <> 'built-in' AND run IN (
                           SELECT run FROM journal
                           WHERE list_has_any(programs || paths, $words::JSON::VARCHAR[]))"""
            run(db, query, {"words": json.dumps(list(secrets.stand_ins))})
        for table in _EVENTS:
            _clean_events(db, table, secrets)
        _clean_lists(db, "observations", secrets)
        _rewrite(db, "presences", "path", secrets.path)
        for table, column in _NODES:
            _rewrite(db, table, column, secrets.node, f"\"{column}\" SIMILAR TO '(file|tool|skill):.*'")
        _clean_fires(db, secrets)
        if _rewrite(db, "episodes", "text", secrets.episode):
            _fold_episodes(db)
        for column in _PROPOSAL_TEXTS:
            _rewrite(db, "proposals", column, secrets.text)
        _rewrite(db, "proposals", "evidence", lambda texts: list(map(secrets.text, texts)))
        _rewrite(db, "actions", "detail", secrets.text)
    replace_with_copy(db, path)


def clean_snapshot(db: Database) -> None:
    """Where the view `journal` of a format 1 snapshot shows such words, a clean table takes its place."""
    secrets = _Secrets(db, ["journal"])
    if secrets.stand_ins:
        db.execute("""ALTER VIEW journal RENAME TO snapshot;
                      CREATE TABLE journal AS FROM snapshot; DROP VIEW snapshot""")
        _clean_events(db, "journal", secrets)


def last_cleaned(db: Database) -> int:
    """The journal time of the latest row that has lost a word, or 0."""
    query = """SELECT coalesce(max(time_us), 0) FROM (
                   SELECT time_us, programs || paths AS words FROM journal
                   UNION ALL SELECT time_us, programs || paths FROM superseded
               ) WHERE contains(words::VARCHAR, $stand_in)"""
    return int(scalar(db, query, {"stand_in": _STAND_IN}))


def _clean_events(db: Database, table: str, secrets: _Secrets) -> None:
    _rewrite(db, table, "path", secrets.path, "origin = 'derived'")  # The call may have been pruned.
    _clean_lists(db, table, secrets)
    values = {"words": json.dumps(list(secrets.paths))}
    _rewrite(db, table, "path", secrets.path, "path IN (SELECT unnest($words::JSON::VARCHAR[]))", values)
    _rewrite(db, table, "to", secrets.node, "contains(path, '<secret-')")
    db.execute(f"""
        CREATE TEMP TABLE IF NOT EXISTS renamed (old VARCHAR, new VARCHAR);
        INSERT INTO renamed SELECT id, {_NEW_ID} FROM {table} WHERE {_IS_RENAMED};
        UPDATE {table} SET id = {_NEW_ID}, id_hash = md5_number_lower({_NEW_ID}) WHERE {_IS_RENAMED}""")


def _clean_lists(db: Database, table: str, secrets: _Secrets) -> None:
    def clean(column: str, found: dict[str, str]) -> None:
        holds_one = f"list_has_any({column}, $words::JSON::VARCHAR[])"
        values = {"words": json.dumps(list(found))}
        _rewrite(
            db, table, column, lambda words: [found.get(each, each) for each in words], holds_one, values
        )

    clean("programs", secrets.programs)
    clean("paths", secrets.paths)


def _clean_fires(db: Database, secrets: _Secrets) -> None:
    for (word,) in db.execute("SELECT DISTINCT path FROM fires").fetchall():
        if (clean := secrets.path(word)) != word:
            message = "message = replace(message, $word, $clean)"
            for change in (
                f"UPDATE holds SET {message} WHERE fire_id IN (SELECT id FROM fires WHERE path = $word)",
                f"UPDATE fires SET {message}, path = $clean WHERE path = $word",
            ):
                run(db, change, {"word": word, "clean": clean})
    for table, column in (("fires", "event_id"), ("stand_ins", "id")):
        db.execute(f"UPDATE {table} SET {column} = new FROM renamed WHERE {column} = old")
    for table, column in _FIRE_IDS:
        db.execute(f"""UPDATE {table} SET {column} = replace({column}, old, new) FROM renamed
                       WHERE regexp_extract({column}, '/(.*)', 1) = old""")


def _fold_episodes(db: Database) -> None:
    """`folded` is the run, and then the text in lower case."""
    query = "SELECT id, text, folded FROM episodes WHERE contains(text, '<secret-')"
    for name, text, folded in db.execute(query).fetchall():
        start = folded[: folded.find(text.partition("\n")[0].lower())]
        db.execute("UPDATE episodes SET folded = ? WHERE id = ?", [start + text.lower(), name])


def _rewrite(
    db: Database,
    table: str,
    column: str,
    change: Callable[[Any], object],
    where: str = "true",
    values: dict[str, str] | None = None,
) -> bool:
    """Apply `change` to each distinct value that a row meeting `where` has. Whether any changed."""
    query = f'SELECT DISTINCT "{column}" FROM {table} WHERE "{column}" IS NOT NULL AND {where} ORDER BY 1'
    pairs = [(old, new) for (old,) in run(db, query, values).fetchall() if (new := change(old)) != old]
    if pairs:
        db.execute(
            f"""UPDATE {table} SET "{column}" = new FROM (SELECT unnest($1) AS old, unnest($2) AS new)
                WHERE "{column}" = old""",
            [list(side) for side in zip(*pairs, strict=True)],
        )
    return bool(pairs)
