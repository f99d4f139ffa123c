"""Real programs on this machine's loopback, stopped when their test ends."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager

HOST = "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def started(module, *arguments, **options):
    with subprocess.Popen([sys.executable, "-m", module, *map(str, arguments)], **options) as child:
        try:
            yield child
        finally:
            child.kill()
