import asyncio
import threading

import pytest
from connectrpc.errors import ConnectError

from policy_service.rpc.server.calls import Calls


@pytest.mark.parametrize(
    ("heavy", "most", "said"),
    [(False, 512, "512 calls at once"), (True, 18, "2 replays at once, and lets 16 wait")],
)
def test_one_call_too_many_is_told_the_limit(heavy, most, said):
    async def crowd():
        calls, release = Calls(), threading.Event()
        try:
            for _ in range(most):
                calls.start("call", lambda _: release.wait(), heavy=heavy)
            with pytest.raises(ConnectError, match=said):
                calls.start("call", lambda _: None, heavy=heavy)
        finally:
            release.set()
            calls.finish(10)

    asyncio.run(crowd())
