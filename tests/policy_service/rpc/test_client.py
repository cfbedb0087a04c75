import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness_policy.errors import RefusedError
from policy_service.processes import probe
from policy_service.rpc.client import Client
from policy_service.rpc.schema.procedures import all_procedures


def test_a_service_that_dies_while_it_is_asked_for_a_sign_of_life_gives_a_message(home, monkeypatch):
    monkeypatch.setattr(probe, "SILENCE_SECONDS", 3)
    reload = next(each for each in all_procedures() if each.operation.name == "Reload")
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as thread:
        listener.bind(str(home / "s"))
        listener.listen()
        listener.settimeout(60)
        answer = thread.submit(Client(home / "s", None).call, reload)
        with listener.accept()[0] as call, listener.accept()[0] as question:
            assert call.recv(2**16).startswith(b"POST") and question.recv(2**16).startswith(b"GET")
        with pytest.raises(RefusedError, match="did not answer"):
            answer.result()
