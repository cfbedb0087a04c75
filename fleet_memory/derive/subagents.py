"""Which session each subagent works for."""

from aggregates.sql import Database
from fleet_memory.derive.staging import stage


def record_parents(db: Database, parents: dict[str, str]) -> None:
    """Store the links from session to parent, and mark the sessions that gain or lose events as stale.

    Of two parents for one session the lower counts, so that the order of import never decides.
    """
    if not parents:
        return
    stored = {session: (parent, root) for session, parent, root in db.execute("FROM subagents").fetchall()}
    links = {session: parent for session, (parent, _) in stored.items()}
    for session, parent in parents.items():
        if parent and parent != session:
            links[session] = min(parent, links.get(session, parent))
    changed = [
        {"session": session, "parent": links[session], "root": root}
        for session, root in _roots(links).items()
        if stored.get(session) != (links[session], root)
    ]
    if not changed:
        return
    stage(db, "relinked", changed, dict.fromkeys(changed[0], "VARCHAR"))
    db.execute("""
        INSERT INTO stale_sessions
        SELECT unnest([relinked.root, coalesce(subagents.root, "session")]), since, NULL
        FROM relinked
        JOIN (SELECT "session", min(at_us) AS since FROM observations GROUP BY ALL) USING ("session")
        LEFT JOIN subagents USING ("session");
        DELETE FROM subagents WHERE "session" IN (SELECT "session" FROM relinked);
        INSERT INTO subagents BY NAME FROM relinked;
        DROP TABLE relinked""")


def _roots(links: dict[str, str]) -> dict[str, str]:
    """The top of each chain. A chain that runs in a circle ends at the circle's lowest session."""
    roots: dict[str, str] = {}
    for session in links:
        chain: dict[str, int] = {}
        while session in links and session not in roots and session not in chain:
            chain[session] = len(chain)
            session = links[session]
        root = min(list(chain)[chain[session] :]) if session in chain else roots.get(session, session)
        roots.update(dict.fromkeys(chain, root))
    return roots
