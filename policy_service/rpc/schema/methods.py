"""What the committed stubs say of a procedure."""

from typing import Any

from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType

from policy_service.rpc.schema.procedures import Procedure
from policy_service.rpc.stubs.harness_policy.v1 import api_pb


def method_of(procedure: Procedure) -> MethodInfo[Any, Any]:
    for service in api_pb.desc().services:
        for method in service.methods:
            if (service.type_name, method.name) == (procedure.service, procedure.operation.name):
                return MethodInfo(
                    name=method.name,
                    service_name=service.type_name,
                    input=method.input.type,
                    output=method.output.type,
                    idempotency_level=IdempotencyLevel.UNKNOWN,
                    stream_type=StreamType.SERVER_STREAM if procedure.streams else StreamType.UNARY,
                )
    raise LookupError(f"the stubs lack {procedure.path}; run `make proto`")
