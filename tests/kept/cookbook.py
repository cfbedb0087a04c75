"""`python -m tests.kept.cookbook HARNESS COOKBOOK`: keep what a release makes of its own cookbook.

HARNESS is the command of the release that wrote format 1, and COOKBOOK its docs/cookbook.md.
"""

import json
import re
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from tests.kept.contents import FOLDER, archive_of

KEPT = FOLDER / "v1-cookbook.json"
FIRE_KEYS = ("id", "at", "target", "aggregates", "message", "hold")


def write_rules(folder, texts):
    folder.mkdir()
    for text in texts:
        (folder / f"{tomllib.loads(text)['name']}.toml").write_text(text)
    return folder


def outcomes(backtest):
    return {
        rule["rule"]: {
            "hash": rule["hash"],
            "suppressed": rule["suppressed"],
            "fires": [{key: fire[key] for key in FIRE_KEYS} for fire in rule["fires"]],
        }
        for rule in json.loads(backtest)["rules"]
    }


if __name__ == "__main__":
    harness, cookbook = sys.argv[1:]
    texts = re.findall(r"```toml\n(name = .*?)```", Path(cookbook).read_text(), re.S)
    with tempfile.TemporaryDirectory() as user:
        with tarfile.open(archive_of(1)) as tar:
            tar.extractall(user, filter="data")
        command = [
            harness,
            "rules",
            "backtest",
            write_rules(Path(user, "cookbook"), texts),
            "--since",
            "all",
            "--json",
        ]
        environment = {"HOME": user, "HARNESS_POLICY_HOME": f"{user}/harness-policy"}
        Path(user, "empty").mkdir()
        as_kept = subprocess.check_output(command, env=environment, cwd=user)
        # The store has work left undone, which any ingest finishes.
        subprocess.check_output([harness, "ingest", "empty"], env=environment, cwd=user)
        ingested = subprocess.check_output(command, env=environment, cwd=user)
    KEPT.write_text(
        json.dumps({"texts": texts, "as_kept": outcomes(as_kept), "ingested": outcomes(ingested)}, indent=1)
        + "\n"
    )
