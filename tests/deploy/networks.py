"""A cluster trains across hosts on ordinary networks, through one port on each, and a capture of its traffic
shows nothing of the job. With `--network trusted`, the same search finds its text, ids and weights."""

import json
import os
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import PROGRAM, isolate, model_of, plain_run, run, scratch, wait_until, write_job
from hosts import Host

EPOCHS = 4
CHECKPOINTED_STEP = 90
EVERY_PROTOCOL = 3
SO_RCVBUFFORCE = 33


@contextmanager
def capture(interface: str) -> Iterator[list[bytes]]:
    frames = []
    done = threading.Event()
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 256 << 20)
        tap.bind((interface, EVERY_PROTOCOL))
        tap.settimeout(0.1)

        def read() -> None:
            while not done.is_set():
                with suppress(TimeoutError):
                    while True:
                        frames.append(tap.recv(1 << 17))

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        yield frames
        done.set()
        reader.join()


def ports_dialled(frames: list[bytes]) -> set[int]:
    """Of each TCP segment that has SYN and no other flag."""
    starts = {(b"\x08\x00", 23): 34, (b"\x86\xdd", 20): 54}  # By IP version, and the place of its protocol.
    return {
        int.from_bytes(frame[start + 2 : start + 4], "big")
        for frame in frames
        for (version, protocol), start in starts.items()
        if frame[12:14] == version and frame[protocol] == socket.IPPROTO_TCP and frame[start + 13] == 2
    }


def tensors_of(path: Path) -> Iterator[tuple[str, str, bytes]]:
    content = path.read_bytes()
    (size,) = struct.unpack_from("<Q", content)
    for name, tensor in json.loads(content[8 : 8 + size]).items():
        if name != "__metadata__":
            begin, end = tensor["data_offsets"]
            yield name, tensor["dtype"], content[8 + size + begin : 8 + size + end]


def secrets_in(frames: list[bytes], out: Path) -> set[str]:
    """The weights of a checkpoint are those that the next step pulls."""
    secrets = {"text": [b"deepfm", b"clicks.csv", str(out).encode()], "ids": [], "weights": []}
    for shard in (out / f"checkpoints/step-{CHECKPOINTED_STEP}").glob("shard-*"):
        for _, kind, values in tensors_of(shard):
            pieces = [values[at : at + 8] for at in range(0, len(values), 8)]
            found = [piece for piece in pieces if len(set(piece)) == 8][:20]
            secrets["weights" if kind == "F32" else "ids"] += found
    assert all(secrets.values()), secrets
    traffic = b"".join(frames)
    assert len(traffic) > 1 << 20, "the capture missed the job"
    return {what for what, pieces in secrets.items() if any(piece in traffic for piece in pieces)}


@contextmanager
def tunnel(target: str) -> Iterator[str]:
    """As `ssh -L` makes one."""
    host, port = target.rsplit(":", 1)

    def pump(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def serve() -> None:
        with suppress(OSError):
            while True:
                near, far = entrance.accept()[0], socket.create_connection((host.strip("[]"), int(port)))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as entrance:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{entrance.getsockname()[1]}"


def train(name: str, listen: str, own: str, others: str, *flags: str) -> tuple[set[int], set[str]]:
    """A worker on each host dials the coordinator as `own` or as `others`. Returns what a capture shows."""
    print(name, flush=True)
    out = folder / name
    everywhere = "[::]" if "[" in others else "0.0.0.0"
    daemons = [head.start("coordinator", "--listen", listen, "--state", f"{name}-state", *flags)]
    access = ["--token-file", f"{folder}/{name}-state/token", "--coordinator"]
    with capture("bridged-eth1") as frames, tunnel(others) as entrance:
        for host, address in ((head, own), (bridged, others)):
            worker = ["worker", "--threads", "1", "--name", host.name, "--listen", f"{everywhere}:7701"]
            daemons.append(host.start(*worker, *access, address))
        wait_until("it listens", lambda: ":7700" in head.run("ss", "-Hltn"))
        settings = [
            "cluster.workers=2",
            "cluster.min_workers=2",
            f"output.checkpoint_every={CHECKPOINTED_STEP}",
        ]
        submit = ["submit", job, "--out", out, "--wait", "--json", *(f"--set={each}" for each in settings)]
        summary = json.loads(run(PROGRAM, *submit, *access, entrance))
    for daemon in daemons:
        daemon.kill()
        daemon.wait()
    wait_until("the ports are free", lambda: not head.run("ss", "-Hltn") and not bridged.run("ss", "-Hltn"))
    assert (summary["workers"], summary["recoveries"]) == (2, 0), summary
    assert model_of(out) == expected
    return ports_dialled(frames), secrets_in(frames, out)


isolate()
with scratch() as folder:
    job = write_job(folder, EPOCHS)
    expected = plain_run(job)

    run("ip", "link", "add", "bridge0", "up", "type", "bridge")
    run("ip", "address", "add", "10.77.0.9/24", "dev", "bridge0")
    head = Host(folder, "head", 1, name_resolves_to="127.0.1.1")
    head.plug_in("eth1", head.address, "bridge0")
    # Its address is on a bridge of its own, as on a host of virtual machines.
    bridged = Host(folder, "bridged", 2)
    bridged.plug_in("eth1", "", "bridge0")
    bridged.run("ip", "link", "add", "br0", "up", "type", "bridge")
    bridged.run("ip", "link", "set", "eth1", "master", "br0")
    bridged.add_address("br0", bridged.address)

    # A site's settings for other programs.
    os.environ |= {"UCX_TLS": "tcp,sm", "UCX_TCP_PORT_RANGE": "7800-7800"}
    one_port_each = ({7700, 7701}, set())
    assert train("own-name", "10.77.0.1:7700", "head:7700", "10.77.0.1:7700") == one_port_each
    ports, secrets = train("trusted", "head:7700", "head:7700", "10.77.0.1:7700", "--network", "trusted")
    assert ports > {7700, 7701} and secrets == {"text", "ids", "weights"}, (ports, secrets)

    server = head.start("server", "--coordinator", "head:7700", "--token-file", "trusted-state/token")
    wait_until(
        "a server that dials its own name listens outside", lambda: "10.77.0.1:" in head.run("ss", "-Hltn")
    )
    server.kill()
    server.wait()

    if Path("/proc/net/if_inet6").exists():
        run("ip", "address", "add", "fd77::9/64", "nodad", "dev", "bridge0")
        for host, interface, address in ((head, "eth1", "fd77::1"), (bridged, "br0", "fd77::2")):
            host.run("ip", "-4", "address", "flush", "dev", interface)
            host.add_address(interface, address)
        assert train("ipv6", "head:7700", "head:7700", "[fd77::1]:7700") == one_port_each
        ports, secrets = train(
            "ipv6-trusted", "[::]:7700", "[::1]:7700", "[fd77::1]:7700", "--network", "trusted"
        )
        assert secrets == {"text", "ids", "weights"}, secrets
    else:
        print("This machine has no IPv6, so that is not tried.")
