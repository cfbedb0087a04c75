"""Tying an anchor to what is on the synced default branch now."""

from dataclasses import replace

from aggregates.errors import RefusedError, did_you_mean
from aggregates.sql import Database
from aggregates.text import clipped, counted, printable
from fleet_memory.facts.anchor import Anchor
from fleet_memory.synced.agents import AGENTS, agent_version, release
from fleet_memory.synced.records import dependency_name
from fleet_memory.synced.state import dependency_versions, merge_commits, reversals, synced_file, synced_repo


def resolve_anchor(db: Database, anchor: Anchor) -> Anchor:
    """A `Resolver`. What could never be checked is refused, since time does not age an anchored fact."""
    try:
        if anchor.kind == "agent":
            return _agent(db, anchor)
        if (synced := synced_repo(db, anchor.repo)) is None:
            raise RefusedError(
                f"{printable(anchor.repo)} has not been synced; leave the anchor out, or add the repo to "
                "policy.toml as [graph.repo.NAME] and run `harness graph sync`"
            )
        resolve = {"dependency": _dependency, "pull_request": _pull}.get(anchor.kind, _file)
        where = f"{printable(synced.branch)} as last synced ({synced.commit[:12]})"
        return replace(resolve(db, anchor, where), commit=synced.commit)
    except RefusedError as error:
        raise RefusedError(f'the anchor "{clipped(str(anchor), 200)}" does not resolve: {error}') from None


def _file(db: Database, anchor: Anchor, where: str) -> Anchor:
    if (file := synced_file(db, anchor.repo, anchor.name)) is None:
        raise RefusedError(f"there is no such file on {where}; give its path from the repository's root")
    blob, lines = file
    if anchor.last_line > lines:
        size = f"has {counted(lines, 'line')}" if lines else "is empty, binary or too large to follow by line"
        raise RefusedError(f"on {where} the file {size}")
    return replace(anchor, version=blob)


def _dependency(db: Database, anchor: Anchor, where: str) -> Anchor:
    name, versions = dependency_name(*anchor.name.split("/", 1)), dependency_versions(db, anchor.repo)
    if name not in versions:
        hint = printable(did_you_mean(name, versions)) or "; the ecosystems are go, npm and pypi"
        raise RefusedError(f"no manifest on {where} names it{hint}")
    if anchor.version and _bare(anchor.version) != _bare(versions[name]):
        raise RefusedError(f"{where} has {printable(versions[name])}; give that version, or none")
    return replace(anchor, name=name, version=versions[name])


def _bare(version: str) -> str:
    return version.lstrip("=^~v")


def _pull(db: Database, anchor: Anchor, _: str) -> Anchor:
    number, merged = int(anchor.name), merge_commits(db, anchor.repo)
    if number not in merged:
        raise RefusedError(
            "no such pull request has been synced; that takes a forge and `harness graph sync`"
        )
    for reversal in reversals(db, anchor.repo):
        if reversal.pull == number and reversal.holds:
            raise RefusedError(f"it was reverted by {reversal.commit[:12]}")
    return replace(anchor, version=merged[number])


def _agent(db: Database, anchor: Anchor) -> Anchor:
    if anchor.name not in AGENTS:
        raise RefusedError(f"versions are known only for {' and '.join(AGENTS)}")
    running = agent_version(db, anchor.name)
    version = anchor.version or running
    if not release(version):
        raise RefusedError(f"its version is not known; write agent:{anchor.name}@VERSION")
    if release(running) > release(version):
        raise RefusedError(f"the fleet already runs {running}; give that version, or none")
    return replace(anchor, version=version)
