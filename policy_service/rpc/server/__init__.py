"""The service's side of the API."""

from policy_service.rpc.server.listen import serving

__all__ = ["serving"]
