"""What a change does under `evidence/`, as plain texts. No link is followed."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import pygit2

from aggregates.errors import RefusedError
from backtest.evidence.reading import MAX_ARTIFACT_BYTES, MAX_PACKET_BYTES, parse_rule_packet
from backtest.review.changes import EvidenceChange, PacketText


def read_evidence_change(root: Path, base: pygit2.Tree) -> EvidenceChange:
    files, links = {}, []
    for folder, subfolders, names in os.walk(root / "evidence"):
        for file in (Path(folder, name) for name in (*subfolders, *names)):
            path = os.fsencode(file.relative_to(root)).decode(errors="replace")
            if file.is_symlink():
                links.append(path)
            elif file.is_file() and _is_sealed(path):
                files[path] = file
    before = dict(_sealed_blobs(base["evidence"], "evidence")) if "evidence" in base else {}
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
