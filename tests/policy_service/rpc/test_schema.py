from datetime import UTC, datetime
from inspect import getmembers, isfunction
from pathlib import Path

import pytest
from pydantic import create_model

from harness_policy.models import Model
from policy_service.api.groups import Api, group_class
from policy_service.api.operation import operation
from policy_service.features.ingest import IngestContents
from policy_service.rpc.schema.convert import from_message, to_message
from policy_service.rpc.schema.procedures import procedure_of
from policy_service.rpc.schema.shapes import escape, record_of, unescape
from policy_service.rpc.stubs.harness_policy.v1 import api_pb
from tools.proto import PROTO_FILE, generate, stale_files

ROOT = Path(__file__).parents[3]


@pytest.mark.slow
def test_the_proto_file_and_its_stubs_are_current():
    assert not list(stale_files(ROOT)), "run `make proto`"


def test_every_public_method_of_the_api_is_an_operation():
    unmarked = [
        f"{group}.{name}"
        for group in Api.__annotations__
        for name, method in getmembers(group_class(group), isfunction)
        if not name.startswith("_") and not hasattr(method, "operation")
    ]
    assert unmarked == []


def regenerated(folder, **fields):
    """The lines of the message `Fact`, once its model has these fields."""
    fact = create_model("Fact", __base__=Model, **fields)

    @operation("FactService", "GetFact", "read")
    def get(self) -> fact: ...

    for path, text in generate([procedure_of("facts", get)], folder).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    proto = (folder / PROTO_FILE).read_text()
    assert "service FactService {" in proto
    return [line.strip() for line in proto.split("message Fact {\n")[1].split("}")[0].splitlines()]


def test_a_field_keeps_its_number_and_no_number_is_used_again(tmp_path):
    assert regenerated(tmp_path, a=str, b=int) == ["optional string a = 1;", "optional int64 b = 2;"]
    assert regenerated(tmp_path, c=list[str], b=int) == [
        "repeated string c = 3;",
        "optional int64 b = 2;",
        "reserved 1;",
    ]
    assert regenerated(tmp_path, a=str, b=datetime) == [
        "optional string a = 1;",
        "optional google.protobuf.Timestamp b = 4;",
        "reserved 2;",
        "reserved 3;",
    ]


def test_models_of_one_name_get_a_message_each_and_none_takes_a_wrappers_name(tmp_path):
    one, other = (create_model("Vote", __module__=f"{package}.votes") for package in ("near", "far"))
    assert regenerated(tmp_path, a=one, b=other) == ["Vote a = 1;", "FarVote b = 2;"]
    with pytest.raises(ValueError, match="two messages would be named ListOfVote"):
        regenerated(tmp_path, a=list[one] | None, b=create_model("ListOfVote"))


def test_a_dict_crosses_in_its_order():
    actions = dict.fromkeys(["z", "", "a", "\udcff", "m", "b"], 0)
    moment = datetime(2026, 3, 2, 0, 0, 0, 1, UTC)
    given = IngestContents(
        sessions=0, repos=[], since=moment, until=moment, actions=actions, unknown_verifies=2**53 + 1
    )
    shape, kind = record_of(IngestContents), api_pb.IngestContents
    received = from_message(kind.from_binary(to_message(given, shape, kind).to_binary()), shape)
    assert (received, list(received.actions)) == (given, list(actions))


@pytest.mark.parametrize("text", ["plain", "é\udcff", "\ufdd0dcff", "\ufdd0\udc80"])
def test_any_file_name_crosses_as_utf8(text):
    assert unescape(escape(text).encode().decode()) == text
