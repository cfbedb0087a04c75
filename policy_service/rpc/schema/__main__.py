"""`make proto`: brings the `.proto` file, its field numbers and its stubs up to date."""

import fcntl
import json
import os
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from policy_service.files import replace_file
from policy_service.rpc.schema.generate import PROTO_FILE, generate
from policy_service.rpc.schema.procedures import all_procedures

_PROTO = Path("proto")
_STUBS = Path("policy_service/rpc/stubs")


def stale_files(root: Path) -> dict[Path, str]:
    """The generated files of the checkout at `root` that are out of date, with what they should hold."""
    files = generate(all_procedures(), root / _PROTO)
    files |= {root / _STUBS / path: text for path, text in _stubs(files[root / _PROTO / PROTO_FILE]).items()}
    return {
        path: text for path, text in files.items() if not path.exists() or path.read_text("utf-8") != text
    }


def _stubs(proto: str) -> dict[Path, str]:
    tools = Path(sysconfig.get_path("scripts"))
    template = {"version": "v2", "plugins": [{"local": [str(tools / "protoc-gen-py")], "out": "."}]}
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder, PROTO_FILE), proto)
        subprocess.run(
            [tools / "buf", "generate", "--template", json.dumps(template)], cwd=folder, check=True
        )
        return {path.relative_to(folder): path.read_text("utf-8") for path in Path(folder).rglob("*.py")}


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, text.encode(), mode=0o644)


if __name__ == "__main__":
    # Runs take turns. The models are imported after this, so the last run writes the newest.
    fcntl.flock(os.open(_PROTO, os.O_RDONLY), fcntl.LOCK_EX)
    for stale, current in stale_files(Path()).items():
        _write(stale, current)
        print("wrote", stale)
