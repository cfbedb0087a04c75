"""The JSON Schema that each model gives now. A new published file is made from it."""

from typing import Any

from backtest.evidence.packet import FireRecord, RulePacket, RunPacket
from harness_policy.models import Model

MODELS: dict[str, type[Model]] = {
    "rule-evidence-v1.json": RulePacket,
    "fire-v1.json": FireRecord,
    "run-evidence-v1.json": RunPacket,
}


def schema_of(file: str) -> dict[str, Any]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$id": f"urn:harness-policy:schema:{file.removesuffix('.json')}",
        **MODELS[file].model_json_schema(),
    }
