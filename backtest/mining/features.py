"""What a rule can test of one call, though no aggregate can select it."""

from harness_policy.credentials import is_known_subcommand
from harness_policy.store.sql import Database, run, stage

ONE_EVENT_KEYS = ("invokes", "changed_path")

_MOST_SUBCOMMANDS = 2
_OPENING = f"string_split(c, ' ')[:{1 + _MOST_SUBCOMMANDS}]"


def invoked(db: Database) -> str:
    """SQL for a journal row's list of programs with their subcommands, such as `gh pr merge`.

    A proposal is published, so only a name from `programs` and words known to be subcommands are taken
    from command text.
    """
    query = f"SELECT DISTINCT unnest([{_OPENING}[2:] FOR c IN commands]) FROM journal WHERE type = 'tool'"
    words = {word for (each,) in run(db, query).fetchall() for word in each if is_known_subcommand(word)}
    stage(db, "subcommands", [{"words": sorted(words)}], {"words": "VARCHAR[]"})
    db.execute("SET VARIABLE subcommands = (SELECT words FROM subcommands)")
    return f"""list_filter(flatten([
        [array_to_string(words[:n], ' ') FOR n IN range(2, len(words) + 1)
         IF list_has_all(getvariable('subcommands'), words[2:n])]
        FOR words IN [[parse_filename({_OPENING}[1])] || {_OPENING}[2:] FOR c IN commands]
        IF list_contains(programs, words[1])
    ]), lambda phrase: NOT list_contains(programs, phrase))"""
