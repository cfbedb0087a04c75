import json
from hashlib import sha256
from importlib.resources import files

import pytest
from jsonschema import Draft202012Validator

from backtest.privacy.labels import Labeller
from tests.backtest.evidence.fleet import cases, evidence_of
from tests.backtest.evidence.schemas import MODELS, schema_of

PUBLISHED = {
    "rule-evidence-v1.json": "fdc2c14a7f64afd332983940633cdd1ec627702bccff2e2798e3620b5a418050",
    "run-evidence-v1.json": "0155d32e8830909915178524b8edc7940b09c5a1a24ef5ac0d68fa184d671969",
    "fire-v1.json": "b523e370bc96842bef456bbf8513f5648d6088d7e4433e60a3e9be8336207e11",
}


def published(name):
    return (files("backtest.evidence.schemas") / name).read_bytes()


def objects_in(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from objects_in(each)


@pytest.mark.parametrize("name", MODELS)
def test_a_published_schema_is_its_models_and_never_changes(name):
    assert sha256(published(name)).hexdigest() == PUBLISHED[name]
    assert json.loads(published(name)) == schema_of(name), "a change of shape needs a new version"
    Draft202012Validator.check_schema(schema_of(name))


@pytest.mark.parametrize(
    "options", [{"tests": cases(True), "rationale": "Why."}, {"labeller": Labeller(b"k")}]
)
def test_real_packets_are_valid_and_an_unknown_field_anywhere_is_not(fleet, options):
    packet, *_, fires = evidence_of(fleet, **options).files.values()
    for name, text in [("rule-evidence-v1.json", packet), *(("fire-v1.json", x) for x in fires.splitlines())]:
        validator, document = Draft202012Validator(json.loads(published(name))), json.loads(text)
        validator.validate(document)
        for each in list(objects_in(document)):
            each["extra"] = 1
            assert not validator.is_valid(document)
            del each["extra"]
