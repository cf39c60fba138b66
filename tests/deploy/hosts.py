"""Several hosts on one machine."""

import json
import subprocess
from pathlib import Path
from typing import Any

from harness import PROGRAM, run


class Host:
    """Namespaces with a name, an /etc/hosts and a link to the bridge."""

    def __init__(self, folder: Path, name: str, number: int, name_resolves_to: str = "") -> None:
        self.folder, self.name = folder, name
        self.address = f"10.77.0.{number}"
        holder = ["unshare", "--net", "--uts", "--ipc", "--mount", "sh", "-c", "echo; exec sleep infinity"]
        self.holder = subprocess.Popen(holder, stdout=subprocess.PIPE)
        self.holder.stdout.readline()
        self.enter = [
            "nsenter",
            f"--target={self.holder.pid}",
            "--net",
            "--uts",
            "--ipc",
            "--mount",
            f"--wd={folder}",
        ]
        hosts = folder / f"{name}.hosts"
        hosts.write_text(f"127.0.0.1 localhost\n{name_resolves_to or self.address} {name}\n")
        self.run("mount", "--bind", hosts, "/etc/hosts")
        self.run("mount", "-t", "sysfs", "sysfs", "/sys")
        self.run("hostname", name)
        self.run("ip", "link", "set", "lo", "up")

    def run(self, *command: object) -> str:
        return run(*self.enter, *command)

    def plug_in(self, interface: str, address: str, bridge: str | None) -> None:
        outside = f"{self.name}-{interface}"
        run("ip", "link", "add", outside, "up", "type", "veth", "peer", interface, "netns", self.holder.pid)
        if bridge:
            run("ip", "link", "set", outside, "master", bridge)
        self.run("ip", "link", "set", interface, "up")
        if address:
            self.add_address(interface, address)

    def add_address(self, interface: str, address: str) -> None:
        network = [f"{address}/64", "nodad"] if ":" in address else [f"{address}/24"]
        self.run("ip", "address", "add", *network, "dev", interface)

    def set_link(self, whole: bool) -> None:
        """At the bridge, so that packets vanish and the host is not told."""
        run("ip", "link", "set", f"{self.name}-eth1", *(["master", "bridge0"] if whole else ["nomaster"]))

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        with (self.folder / f"{self.name}.log").open("a") as log:
            return subprocess.Popen([*self.enter, PROGRAM, *arguments], stdout=log, stderr=log)

    def ask(self, *arguments: object) -> Any:
        return json.loads(self.run(PROGRAM, *arguments, "--json"))
