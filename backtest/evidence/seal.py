"""The one spelling of a packet, and its seal."""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any


def spelt(document: Mapping[str, Any]) -> str:
    """A file with any other bytes is not this packet, even if it means the same."""
    return json.dumps(document, indent=2, sort_keys=True) + "\n"


def seal_of(document: Mapping[str, Any]) -> str:
    return sha256(
        spelt({key: value for key, value in document.items() if key != "seal"}).encode()
    ).hexdigest()
