import fcntl
import json
import os
import select
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager

import psutil
import pytest

from policy_service.config.home import Home
from policy_service.processes.registry import agent_above, register_agent
from tests.policy_service.processes.spawning import all_end, started
from tests.served import eventually

# A Child takes over its process's signals, so it gets one of its own.
DRIVER = """
import json, os, pathlib, psutil, sys
from policy_service.processes.child import Child
folder = pathlib.Path(sys.argv[1])
child = Child(["sh", "-c", sys.argv[2]], os.environ, psutil.Process().children)
ended = child.wait(lambda: (folder / "stop").exists() and "r", 0.2)
(folder / "exit").write_text(json.dumps(vars(ended)))
"""


@pytest.fixture
def command(tmp_path):
    return lambda script: [sys.executable, "-c", DRIVER, tmp_path, script]


@pytest.fixture
def ended(tmp_path):
    return lambda: json.loads((tmp_path / "exit").read_text())


def test_streams_pass_unchanged_and_apart(command, ended):
    data = bytes(range(256)) * 2000
    done = subprocess.run(command("cat; echo why >&2; exit 3"), input=data, capture_output=True, timeout=60)
    assert (done.stdout, done.stderr, ended()["code"]) == (data, b"why\n", 3)
    assert ended()["tail"].endswith("\nwhy\n")


def test_streams_that_go_to_one_place_keep_their_order(command):
    script = "for n in 1 2 3 4 5; do echo e$n >&2; echo o$n; done"
    with started(*command(script), stderr=subprocess.STDOUT) as process:
        assert process.stdout.read().split() == [f"{stream}{n}" for n in range(1, 6) for stream in "eo"]


@pytest.mark.parametrize(
    ("number", "trap", "code", "interrupted"),
    [(signal.SIGTERM, ":", 143, True), (signal.SIGUSR1, "trap 'exit 9' USR1", 9, False)],
)
def test_signals_are_passed_on(command, ended, number, trap, code, interrupted):
    with started(*command(f"{trap}; echo $$; while :; do sleep 0.05; done")) as process:
        process.pids(1)
        process.send_signal(number)
        process.wait(60)
    assert (ended()["code"], ended()["interrupted"]) == (code, interrupted)


def test_a_reader_that_leaves_ends_the_command_as_in_a_shell(command, ended):
    with started(*command("exec yes")) as process:
        process.stdout.close()
        process.wait(60)
    assert ended()["code"] == 128 + signal.SIGPIPE


def test_a_process_left_behind_neither_keeps_the_run_open_nor_loses_its_output(command, tmp_path):
    script = f"(until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo later) & echo $!"
    with started(*command(script)) as process:
        process.pids(1)
        assert process.wait(60) == 0
        (tmp_path / "go").touch()
        assert process.stdout.read() == "later\n"


@pytest.mark.slow
@pytest.mark.skipif(not psutil.LINUX, reason="only Linux hands orphans to an ancestor")
def test_a_daemon_that_ignores_term_is_still_known_and_still_stopped(command, ended, tmp_path, home):
    script = """trap '' TERM; (env -i setsid sh -c 'echo $$; exec sleep 300' &); echo $$; exec sleep 300"""
    with started(*command(script)) as process, started("sleep", "300") as bystander:
        pids = process.pids(2)
        register_agent(Home.at(home), process.pid, "a#1")
        eventually(lambda: {psutil.Process(pid).ppid() for pid in pids} == {process.pid})
        assert [agent_above(Home.at(home), pid) for pid in pids] == ["a#1", "a#1"]
        (tmp_path / "stop").touch()
        process.wait(60)
        assert all_end(pids)
        assert bystander.poll() is None
    assert (ended()["code"], ended()["stopped_by"]) == (137, "r")


@pytest.mark.slow
def test_output_that_nobody_reads_does_not_hinder_a_stop(command, ended, tmp_path):
    with started(
        *command("echo $$; head -c 100000 /dev/zero; touch full; exec yes"), cwd=tmp_path
    ) as process:
        process.pids(1)
        eventually((tmp_path / "full").exists)
        (tmp_path / "stop").touch()
        process.wait(60)
    assert ended()["code"] == 143


@contextmanager
def on_a_terminal(command, **streams):
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (31, 99))
    shown = bytearray()

    def shows(text):
        def look():
            if select.select([master], [], [], 0)[0]:
                shown.extend(os.read(master, 4096))
            return text.encode() in shown

        return eventually(look, 20)

    streams = {"stdin": slave, "stdout": slave, "stderr": slave} | streams
    with started(*command, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), **streams) as process:
        yield process, master, shows
    os.close(master)
    os.close(slave)


def test_an_interactive_program_has_a_terminal_with_keys_size_and_ctrl_c(command, ended):
    script = """[ -t 0 -a -t 1 -a -t 2 ] && stty size; read word </dev/tty; echo "got $word"
                trap 'stty size' WINCH; echo ready; while :; do sleep 0.05; done"""
    with on_a_terminal(command(script)) as (process, master, shows):
        assert shows("31 99\r\n")
        os.write(master, b"yes\r")
        assert shows("got yes\r\nready\r\n")
        termios.tcsetwinsize(master, (40, 120))
        assert shows("40 120")
        os.write(master, b"\x03")
        process.wait(60)
        assert termios.tcgetattr(master)[3] & termios.ICANON
    assert (ended()["code"], ended()["interrupted"]) == (130, True)


def test_a_prompt_works_while_the_output_is_piped(command):
    script = 'read word </dev/tty; echo "got $word"'
    with on_a_terminal(command(script), stdout=subprocess.PIPE) as (process, master, _):
        os.write(master, b"yes\n")
        assert process.wait(20) == 0
        assert process.stdout.read() == "got yes\n"
