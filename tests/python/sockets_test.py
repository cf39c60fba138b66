"""Lists the sockets and shared memory of every process of a job, and calls each port without the token."""

import os
import re
import socket
import ssl
import stat
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import lockstep
import numpy as np

PROGRAM = [sys.executable, "-m", "lockstep"]
JOB = """
data = { synthetic = "clicks", samples = 500 }
model = { kind = "fm", dim = 2 }
train = { batch = 16, lanes = 2, steps = 100000000 }
cluster = { workers = 2, min_workers = 2, threads = 1, device = "cpu" }
"""
TCP_LISTENS = "0A"
UNIX_LISTENS = 1 << 16


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def family() -> list[int]:
    """This process and all that descend from it."""
    pids = [os.getpid()]
    for pid in pids:
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(OSError):
                pids += map(int, children.read_text().split())
    return pids


def open_files(pid: int) -> dict[Path, str]:
    found = {}
    for link in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            found[link] = os.readlink(link)
    return found


def sockets_of(pid: int, table: str) -> list[list[str]]:
    path = Path(f"/proc/{pid}/net/{table}")
    rows = [line.split() for line in path.read_text().splitlines()[1:]] if path.exists() else []
    own = set(open_files(pid).values())
    return [row for row in rows if f"socket:[{row[6 if table == 'unix' else 9]}]" in own]


def queues_of(pid: int) -> list[Path]:
    return [link for link, target in open_files(pid).items() if target.startswith("/dev/shm/")]


class Sockets(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "job.toml").write_text(JOB)
        (self.folder / "wrong-token").write_text("not-the-token-of-any-cluster")

    def start(self, *words: str) -> Path:
        """Returns its log."""
        log = self.folder / f"{time.monotonic_ns()}.log"
        with log.open("w") as file:
            process = subprocess.Popen([*PROGRAM, *words], cwd=self.folder, stdout=file, stderr=file)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return log

    def expect_closed_to_strangers(self, ports: int, sharing: int) -> None:
        """Once `sharing` processes have moved their traffic to shared memory."""
        wait_until(lambda: sum(bool(queues_of(pid)) for pid in family()) >= sharing)
        found = []
        for pid in family():
            listening = [row[1] for row in sockets_of(pid, "tcp") if row[3] == TCP_LISTENS]
            self.assertLessEqual(len(listening), 1)
            found += listening
            for table in ("tcp6", "udp", "udp6", "raw", "raw6"):
                self.assertEqual(sockets_of(pid, table), [], table)
            # UCX wakes a queue's reader with a datagram, whose content it ignores. No other has a name.
            for row in sockets_of(pid, "unix"):
                self.assertFalse(int(row[3], 16) & UNIX_LISTENS, row)
                self.assertTrue(len(row) == 7 or (row[4] == "0002" and queues_of(pid)), row)
            self.assertNotIn("SYSV", Path(f"/proc/{pid}/maps").read_text())
            for queue in queues_of(pid):
                self.assertEqual(stat.S_IMODE(queue.stat().st_mode), 0o600)
        self.assertEqual(len(found), ports)
        for address in found:
            host, port = address.split(":")
            self.assertEqual(host, "0100007F", "it is not on loopback")
            self.expect_nothing_from(("127.0.0.1", int(port, 16)))

    def expect_nothing_from(self, address: tuple[str, int]) -> None:
        for words in (b"GET / HTTP/1.0\r\n\r\n", bytes(range(256))):
            with socket.create_connection(address, timeout=60) as caller, suppress(ConnectionError):
                caller.sendall(words)
                self.assertEqual(caller.recv(1), b"")
        anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        anyone.check_hostname = False
        anyone.verify_mode = ssl.CERT_NONE
        with (
            socket.create_connection(address, timeout=60) as caller,
            self.assertRaisesRegex(ssl.SSLError, "ALERT"),
        ):
            anyone.wrap_socket(caller)
        # Only a port of Lockstep's can tell that a token is wrong.
        access = ["--coordinator", f"{address[0]}:{address[1]}", "--token-file", self.folder / "wrong-token"]
        asked = subprocess.run([*PROGRAM, "jobs", *access], capture_output=True, text=True, check=False)
        self.assertIn("it holds another token", asked.stderr)

    def test_run(self) -> None:
        log = self.start("run", "job.toml")
        self.expect_closed_to_strangers(ports=3, sharing=3)
        self.assertNotIn("warning", log.read_text())

    def test_cluster(self) -> None:
        log = self.start("coordinator", "--state", "state", "--listen", "127.0.0.1:0")
        wait_until(lambda: "listening on" in log.read_text())
        address = re.findall(r"listening on ([\d.:]+)", log.read_text())[0]
        access = ["--coordinator", address, "--token-file", "state/token"]
        for _ in range(2):
            self.start("worker", "--threads", "1", "--device", "cpu", *access)
        subprocess.run([*PROGRAM, "submit", "job.toml", *access], cwd=self.folder, check=True)
        self.expect_closed_to_strangers(ports=3, sharing=3)
        self.assertNotIn("warning", log.read_text())

    def test_local_cluster(self) -> None:
        with lockstep.LocalCluster(2) as cluster:
            table = cluster.connect().table("rows", 4, lockstep.Optimizer("sgd", 1))
            for _ in range(50):
                rows = table.pull(np.arange(100))
            self.expect_closed_to_strangers(ports=3, sharing=3)
            np.testing.assert_array_equal(table.pull(np.arange(100)), rows)


if __name__ == "__main__":
    unittest.main()
