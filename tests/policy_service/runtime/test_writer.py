from threading import Thread

import pytest

from policy_service.runtime.writer import PATIENCE_SECONDS, WriteQueue


@pytest.mark.parametrize(
    ("waited", "order"),
    [(0, ["event", "hook", "upkeep"]), (PATIENCE_SECONDS, ["upkeep", "event", "hook"])],
)
def test_urgent_callers_keep_their_order_and_starve_nobody(waited, order):
    now, served, threads = [0], [], []
    queue = WriteQueue(lambda: now[0])

    def take_turn(name):
        with queue.wait(urgent=name != "upkeep"):
            served.append(name)

    with queue.wait():
        for name in ("upkeep", "event", "hook"):
            threads.append(Thread(target=take_turn, args=(name,)))
            threads[-1].start()
            while len(queue) <= len(threads):
                pass
            now[0] = waited
    for thread in threads:
        thread.join()
    assert served == order
