"""One operation as a ConnectRPC endpoint."""

from collections.abc import AsyncGenerator
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from connectrpc.codec import proto_binary_codec
from connectrpc.server import ConnectASGIApplication, Endpoint
from protobuf import Message
from pydantic import ValidationError

from aggregates.errors import UsageError
from aggregates.validation import reason_of
from policy_service.api.connect import Api
from policy_service.caller import Caller
from policy_service.live.service import Service
from policy_service.rpc.schema.convert import from_message, to_message
from policy_service.rpc.schema.methods import method_of
from policy_service.rpc.schema.procedures import Empty, Procedure
from policy_service.rpc.server.calls import Answers, Calls

CALLER: ContextVar[Caller] = ContextVar("caller")


class _JsonCodec:
    """Answers with the names that `--json` prints, and refuses a misspelt field."""

    def name(self) -> str:
        return "json"

    def encode(self, message: Message[Any]) -> bytes:
        return message.to_json(use_proto_field_name=True, always_emit_implicit=True).encode()

    def decode(self, data: bytes | bytearray, message_class: type[Any]) -> Any:
        return message_class.from_json(data, ignore_unknown_fields=False)


class ProcedureApp(ConnectASGIApplication[None]):
    def __init__(self, service: Service, calls: Calls, procedure: Procedure) -> None:
        self._live, self._calls, self._procedure = service, calls, procedure
        self._method = method_of(procedure)
        endpoint = (
            Endpoint.server_stream(self._method, self._answers)
            if procedure.streams
            else Endpoint.unary(self._method, self._answer)
        )
        super().__init__(
            service=None,
            endpoints=lambda _: {procedure.path: endpoint},
            read_max_bytes=procedure.max_request_bytes,
            compressions=(),
            codecs=[proto_binary_codec(), _JsonCodec()],
        )

    @property
    def path(self) -> str:
        return self._procedure.path

    async def _answer(self, sent: Any, context: object) -> Any:
        (answer,) = [each async for each in self._answers(sent, context)]
        return answer

    def _answers(self, sent: Any, _context: object) -> AsyncGenerator[Any, None]:
        operation = self._procedure.operation
        return self._calls.start(
            operation.name, partial(self._work, sent, CALLER.get()), heavy=operation.heavy
        )

    def _work(self, sent: Any, caller: Caller, answers: Answers) -> None:
        procedure = self._procedure

        def answer(value: object, droppable: bool = False) -> None:
            answers.put(to_message(value, procedure.response, self._method.output), droppable=droppable)

        api = Api(replace(self._live.workspace(), caller=caller))
        arguments = [] if procedure.request.model is Empty else [self._request(sent)]
        options = {"on_progress": partial(answer, droppable=True)} if procedure.progress else {}
        result = getattr(getattr(api, procedure.group), procedure.method)(*arguments, **options)
        if not procedure.iterates:
            answer(result)
            return
        with closing(result):
            for each in result:
                answer(each)
                if answers.abandoned:
                    return

    def _request(self, sent: Any) -> Any:
        try:
            return from_message(sent, self._procedure.request)
        except ValidationError as error:
            fault = error.errors()[0]
            raise UsageError(
                f"{'.'.join([error.title, *map(str, fault['loc'])])}: {reason_of(fault)}"
            ) from None
        except (ValueError, OverflowError, RecursionError):
            raise UsageError("the request holds JSON text or a time that cannot be read") from None
