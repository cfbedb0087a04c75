"""Reading a packet and its artifacts from disk. Whatever is not exactly as sealed is refused."""

import json
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel, ValidationError

from aggregates.errors import RefusedError
from aggregates.text import clipped
from backtest.evidence.packet import Artifact, FireRecord, RulePacket
from backtest.evidence.run_packet import RunPacket
from backtest.evidence.seal import seal_of, spelt

MAX_PACKET_BYTES = 2**20
MAX_ARTIFACT_BYTES = 2**29

_CRLF = (
    "has CRLF line ends, as git's core.autocrlf gives, and evidence is checked byte for byte; "
    "add `evidence/** -text` to .gitattributes, then delete the files and check them out again"
)


class _Versioned(BaseModel):
    schema_version: object = None


def read_bytes(path: Path, max_bytes: int) -> bytes:
    if not path.is_file():
        raise RefusedError(f"{path} is missing or is not a file")
    if path.stat().st_size > max_bytes:
        raise RefusedError(f"{path} is larger than {max_bytes:,} bytes")
    return path.read_bytes()


def parse_packet(content: bytes) -> RulePacket | RunPacket:
    if content.startswith(b"\xef\xbb\xbf"):
        raise RefusedError(
            "the packet starts with a byte-order mark, which an editor added; restore it from git"
        )
    try:
        is_of_run = _Versioned.model_validate_json(content).schema_version == "run-evidence/v1"
        return (RunPacket if is_of_run else RulePacket).model_validate_json(content, strict=True)
    except ValidationError as error:
        raise RefusedError(f"the packet {_fault(error)}") from None


def parse_rule_packet(content: bytes) -> RulePacket:
    """For a policy repo's evidence folder, which holds evidence about rules only."""
    if isinstance(packet := parse_packet(content), RunPacket):
        raise RefusedError("the packet is about a run, not a rule; keep it outside the evidence folder")
    return packet


def check_seal(content: bytes) -> None:
    """`content` has passed `parse_packet`."""
    document = json.loads(content)
    if seal_of(document) != document["seal"]:
        raise RefusedError("the packet does not match its seal, so it was changed after it was made")
    if content != (sealed := spelt(document).encode()):
        if content.replace(b"\r\n", b"\n") == sealed:
            raise RefusedError(f"the packet {_CRLF}")
        raise RefusedError(
            "the packet's spacing or spelling was changed after it was sealed; restore it from git"
        )


def read_artifact(folder: Path, artifact: Artifact) -> str:
    content = read_bytes(folder / artifact.path, MAX_ARTIFACT_BYTES)
    name = f"the {artifact.role} artifact {artifact.path}"
    if sha256(content).hexdigest() != artifact.sha256:
        if sha256(content.replace(b"\r\n", b"\n")).hexdigest() == artifact.sha256:
            raise RefusedError(f"{name} {_CRLF}")
        raise RefusedError(f"{name} does not match its hash, so it was changed")
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise RefusedError(f"{name} is not UTF-8 text") from None


def parse_fires(text: str) -> list[FireRecord]:
    fires = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            fires.append(FireRecord.model_validate_json(line, strict=True))
        except ValidationError as error:
            raise RefusedError(f"line {number} of the fire list {_fault(error)}") from None
    return fires


def _fault(error: ValidationError) -> str:
    faults = error.errors()
    fault = next((each for each in faults if each["loc"] == ("schema_version",)), faults[0])
    field = clipped(".".join(map(str, fault["loc"])), 100)
    match fault["type"]:
        case "json_invalid":
            return f"is not JSON ({fault['ctx']['error']})"
        case "missing" if field == "schema_version":
            return "has no schema_version; give a packet-*.json file from a policy repo's evidence folder"
        case _ if field == "schema_version":
            version = clipped(str(fault["input"]), 40)
            return f'has the schema "{version}", which this release does not know; upgrade harness-policy'
        case "extra_forbidden":
            return f'has the unknown field "{field}"'
        case "missing":
            return f'lacks the field "{field}"'
    return f'does not fit its schema at "{field or "the top"}": {fault["msg"]}'
