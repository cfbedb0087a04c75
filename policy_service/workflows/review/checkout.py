"""Reading a change from a checkout: the work tree as it stands, beside its merge base."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import pygit2

from backtest.evidence.verify import MAX_ARTIFACT_BYTES, MAX_PACKET_BYTES, parse_rule_packet
from backtest.review.results import EvidenceChange, PacketText, RepoChange
from backtest.testing.files import MAX_TEST_BYTES
from harness_policy.errors import RefusedError
from harness_policy.files import read_text_file
from policy_engine.rules.repo import SyncedRepo
from policy_engine.rules.source import MAX_FOLDER_RULES, MAX_RULE_BYTES, RuleText, Scope
from policy_service.config.home import Home


def read_evidence_change(root: Path, base: pygit2.Tree, prefix: str = "") -> EvidenceChange:
    files, links, top = {}, [], f"{prefix}evidence"
    for folder, subfolders, names in os.walk(root / top):
        for file in (Path(folder, name) for name in (*subfolders, *names)):
            path = os.fsencode(file.relative_to(root)).decode(errors="replace")
            if file.is_symlink():
                links.append(path)
            elif file.is_file() and _is_sealed(path):
                files[path] = file
    before = dict(_sealed_blobs(base[top], top)) if top in base else {}
    return EvidenceChange(
        links=sorted(links),
        deleted=sorted(before.keys() - files.keys()),
        altered=sorted(path for path in before.keys() & files.keys() if _id_of(files[path]) != before[path]),
        packets=[
            _packet(path, files, path not in before) for path in sorted(files) if path.endswith(".json")
        ],
    )


def _is_sealed(path: str) -> bool:
    """A packet or an artifact, as opposed to a note such as a README."""
    return path.endswith(".json") or PurePosixPath(path).parent.name == "artifacts"


def _sealed_blobs(entry: pygit2.Object, path: str) -> Iterator[tuple[str, pygit2.Oid]]:
    pending = [(entry, path)]
    while pending:
        entry, path = pending.pop()
        if isinstance(entry, pygit2.Tree):
            pending += [(each, f"{path}/{(each.raw_name or b'').decode(errors='replace')}") for each in entry]
        elif _is_sealed(path) and entry.filemode != pygit2.enums.FileMode.LINK:
            yield path, entry.id


def _id_of(file: Path) -> pygit2.Oid:
    return pygit2.hashfile(str(file))


def _packet(path: str, files: dict[str, Path], is_new: bool) -> PacketText:
    packet = PacketText(path=path, is_new=is_new)
    try:
        packet.text = _exact_text(files[path], MAX_PACKET_BYTES)
        for artifact in parse_rule_packet(packet.text.encode()).artifacts if is_new else ():
            if not (file := files.get(str(PurePosixPath(path).parent / artifact.path))):
                raise RefusedError(f"the {artifact.role} artifact {artifact.path} is missing")
            packet.artifacts[artifact.sha256] = _exact_text(file, MAX_ARTIFACT_BYTES)
    except RefusedError as error:
        packet.fault = str(error)
    return packet


def _exact_text(file: Path, max_bytes: int) -> str:
    """With its byte-order mark and line ends. What is not UTF-8 then fails its hash."""
    if file.stat().st_size > max_bytes:
        raise RefusedError(f"the packet or one of its artifacts is larger than {max_bytes:,} bytes")
    return file.read_bytes().decode(errors="replace")


_NO_POLICY_REPO = "run this in a checkout of a policy repo, which `harness policy init DIR` makes"


def read_change(
    folder: Path, base: str, home: Home, within: str = "", scope: Scope | None = None
) -> RepoChange:
    """`folder` is anywhere in the checkout. Only `rules/`, `tests/` and `evidence/` in `within` are read."""
    prefix = f"{within}/" if within else ""
    try:
        repository = _open(folder)
        root = Path(repository.workdir)
        _refuse_own_configuration(root, home)
        commit = _merge_base(repository, base)
        above = [] if not within else [within, *map(str, PurePosixPath(within).parents[:-1])]
        for name in (*above, f"{prefix}rules", f"{prefix}tests", f"{prefix}evidence"):
            if (root / name).is_symlink() or (root / name).is_file():
                raise RefusedError(f"{name} is a link or a file; commit a plain folder in its place")
        base_rules = _rules_at(repository, commit, prefix)
        if not base_rules and not (root / within / "rules").is_dir():
            raise RefusedError(f"{root} has no {prefix}rules/ folder; {_NO_POLICY_REPO}, or give --folder")
        return RepoChange(
            base=commit,
            base_rules=[text.under(scope) for text in base_rules],
            rules=[text.under(scope) for text in _read_folder(root, f"{prefix}rules", MAX_RULE_BYTES)],
            tests=list(_read_folder(root, f"{prefix}tests", MAX_TEST_BYTES)),
            evidence=read_evidence_change(root, repository[commit].peel(pygit2.Tree), prefix),
        )
    except pygit2.GitError as error:
        raise RefusedError(f"the git repository cannot be read: {error}") from None


def _open(folder: Path) -> pygit2.Repository:
    found = pygit2.discover_repository(folder)
    if not found or (repository := pygit2.Repository(found)).is_bare:
        raise RefusedError(f"{folder} is not in a git work tree; {_NO_POLICY_REPO}")
    return repository


def _refuse_own_configuration(root: Path, home: Home) -> None:
    """Otherwise a pull request could write the enforce list, or choose the key of the labels."""
    for folder in (home.config_folder, home.state_folder):
        if any(each.is_relative_to(root.resolve()) for each in (folder, folder.resolve())):
            raise RefusedError(
                f"the configuration in {folder} lies inside the checkout, where a change could rewrite it; "
                "set HARNESS_POLICY_HOME to a folder outside"
            )


def _merge_base(repository: pygit2.Repository, base: str) -> str:
    if repository.is_shallow:
        raise RefusedError(
            "this clone is shallow, so the merge base cannot be found; run `git fetch --unshallow`, or give "
            "actions/checkout `fetch-depth: 0`"
        )
    if repository.head_is_unborn:
        raise RefusedError("this branch has no commit yet; commit first")
    # A fresh clone has the other branches only as `origin/<name>`.
    for name in (base, f"origin/{base}"):
        try:
            tip = repository.revparse_single(name).peel(pygit2.Commit)
        except (KeyError, ValueError, pygit2.GitError):
            continue
        if common := repository.merge_base(tip.id, repository.head.target):
            return str(common)
        raise RefusedError(
            f'"{base}" shares no history with this checkout; give the branch that it came from'
        )
    raise RefusedError(
        f'--base "{base}" is no branch, tag or commit of this clone; check its spelling, or `git fetch` it'
    )


def _rules_at(repository: pygit2.Repository, commit: str, prefix: str) -> list[RuleText]:
    """As a sync would read them. A base that a sync refuses has none, and must not block its own repair."""
    try:
        texts = (
            SyncedRepo("", Path(repository.path), remote="", branch="", root=prefix).rules_at(commit).rules
        )
    except RefusedError:
        return []
    return [text.model_copy(update={"path": text.path.removeprefix(":")}) for text in texts]


def _read_folder(root: Path, folder: str, max_bytes: int) -> Iterator[RuleText]:
    files = sorted((root / folder).glob("[!.]*.toml"))
    if len(files) > MAX_FOLDER_RULES:
        raise RefusedError(f"{folder}/ holds {len(files):,} files; keep it to {MAX_FOLDER_RULES:,}")
    for file in files:
        path = f"{folder}/{os.fsencode(file.name).decode(errors='replace')}"
        try:
            if file.is_symlink() or not file.is_file():
                raise RefusedError("it is a link or a folder; commit a plain file in its place")
            yield RuleText(path=path, text=read_text_file(file, max_bytes))
        except RefusedError as error:
            yield RuleText(path=path, fault=str(error))
