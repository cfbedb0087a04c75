import asyncio
import threading

from policy_service.rpc.server.calls import Calls
from tests.served import eventually


def test_the_threads_of_a_burst_end_and_no_call_is_lost_to_one_that_is_ending(monkeypatch):
    monkeypatch.setattr("policy_service.rpc.server.calls._IDLE_SECONDS", 0.0005)
    calls, together, threads = Calls(), threading.Barrier(8), set()

    def work(answers):
        threads.add(threading.current_thread())
        answers.put(together.wait(30))

    async def call():
        return [answer async for answer in calls.start("Work", work, heavy=False)]

    async def bursts():
        for _ in range(30):
            answers = await asyncio.wait_for(asyncio.gather(*(call() for _ in range(8))), 60)
            assert sorted(answers) == [[number] for number in range(8)]

    asyncio.run(bursts())
    eventually(lambda: not any(thread.is_alive() for thread in threads))
