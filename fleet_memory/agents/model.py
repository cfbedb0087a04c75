"""Which model a session is on."""

import json
import os
from contextlib import suppress
from pathlib import Path

from fleet_memory.agents.table import AGENTS

_TAIL_BYTES = 8 * 2**20


def latest_model(transcript: Path) -> str:
    """As the agent's program wrote it near the transcript's end, or "". What a model says does not count."""
    try:
        with transcript.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            lines = file.read(_TAIL_BYTES).split(b"\n")
    except OSError:
        return ""
    for line in reversed(lines):
        with suppress(ValueError, RecursionError):
            record = b'"model"' in line and json.loads(line)
            for agent in AGENTS.values():
                if (model := agent.model_in(record)) is not None:
                    return model[:200]
    return ""
