"""How errors cross the wire, so that a command fails alike with the service up or down."""

import logging

from connectrpc.code import Code
from connectrpc.errors import ConnectError

from harness_policy.errors import RefusedError, UsageError
from policy_service.api.operation import DeniedError
from policy_service.rpc.schema.shapes import escape, unescape

_log = logging.getLogger(__name__)

_CODES: dict[type[RefusedError], Code] = {
    UsageError: Code.INVALID_ARGUMENT,
    DeniedError: Code.PERMISSION_DENIED,
    RefusedError: Code.FAILED_PRECONDITION,
}


def to_wire(error: Exception, procedure: str) -> ConnectError:
    if isinstance(error, ConnectError):
        return error
    if isinstance(error, OSError):
        error = RefusedError(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    for kind, code in _CODES.items():
        if isinstance(error, kind):
            return ConnectError(code, escape(str(error)))
    _log.error("call failed", exc_info=error, extra={"procedure": procedure})
    return ConnectError(Code.INTERNAL, "the service failed at this call; its log has the cause")


def from_wire(error: ConnectError, where: str) -> RefusedError:
    if error.code is Code.UNIMPLEMENTED:
        return RefusedError(f"the service at {where} lacks this call; restart it with this release")
    if error.code in (Code.UNAVAILABLE, Code.CANCELED, Code.UNKNOWN, Code.DEADLINE_EXCEEDED):
        cause = error.message.rpartition("): ")[2]  # The HTTP library wraps it in several others.
        trust = (
            ", and that this machine, SSL_CERT_FILE or hub.ca_file trusts its certificate"
            * where.startswith("https:")
        )
        return RefusedError(
            f"the service at {where} did not answer ({cause}); check that it runs and is not busy{trust}"
        )
    kind = next((kind for kind, code in _CODES.items() if code is error.code), RefusedError)
    return kind(unescape(error.message))
