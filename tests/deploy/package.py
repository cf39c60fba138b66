"""A package built from a clone trains on a plain Debian 12, where a C++ program builds against it, the
systemd units serve a job through a restart, and the Containerfile makes an image that trains.

LOCKSTEP_DEB names a package to check in place of building one."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from harness import (
    SEGMENT_PROGRAM,
    SEGMENT_SUMS,
    SOURCE,
    attempt,
    debian_tree,
    logged_step,
    model_of,
    need,
    need_namespaces,
    plain_run,
    run,
    scratch,
    wait_until,
    write_job,
)

HOUR_S = 3600
CGROUPS = Path("/sys/fs/cgroup")
EPOCHS = 80
DEBIAN = "debian-12", "ca-certificates,g++,pkgconf,systemd"

need("debootstrap", "debootstrap")
need("systemd-container", "systemd-nspawn")
need("buildah", "buildah")
need_namespaces()


def build_from_clone(folder: Path) -> Path:
    run("git", "clone", SOURCE.as_uri(), folder / "clone")
    package = Path(shutil.copy(run(folder / "clone/dev", "deb", timeout=HOUR_S).strip(), folder))
    shutil.rmtree(folder / "clone")
    return package


class Machine:
    """A tree booted under its own systemd, with no network but loopback."""

    def __init__(self, root: Path, log: Path) -> None:
        command = ["systemd-nspawn", "--boot", "--private-network", "--register=no", "--link-journal=no"]
        command += ["--console=read-only", f"--directory={root}"]
        self.earlier_groups = {*CGROUPS.rglob("payload"), *CGROUPS.rglob("supervisor")}
        self.on_systemd = Path("/run/systemd/system").is_dir()
        if not self.on_systemd:
            own_run = 'mount -t tmpfs tmpfs /run && exec "$@"'
            command = ["unshare", "--mount", "sh", "-c", own_run, "sh", *command, "--keep-unit"]
        with log.open("w") as output:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def shut_down(self) -> None:
        self.process.terminate()
        self.process.wait()
        # With no systemd outside, nothing else removes the control groups that it made.
        made = {*CGROUPS.rglob("payload"), *CGROUPS.rglob("supervisor")} - self.earlier_groups
        if made and not self.on_systemd:
            run("find", *made, "-depth", "-type", "d", "-delete")

    def has_booted(self) -> bool:
        assert self.process.poll() is None, "systemd-nspawn has ended"
        children = attempt("pgrep", "--parent", self.process.pid, "--exact", "systemd").stdout.split()
        if not children:
            return False
        self.enter = [
            "nsenter",
            f"--target={children[0]}",
            "--all",
            "--root",
            "--wd",
            "env",
            "-i",
            "PATH=/usr/bin:/usr/sbin",
        ]
        return attempt(*self.enter, "systemctl", "is-system-running").stdout.strip() in (
            "running",
            "degraded",
        )

    def shell(self, script: str) -> str:
        return run(*self.enter, "sh", "-ec", script)

    def lockstep(self, arguments: str) -> str:
        access = "LOCKSTEP_COORDINATOR=127.0.0.1:7700 LOCKSTEP_TOKEN_FILE=/etc/lockstep/token"
        return self.shell(f"cd /srv/lockstep; {access} lockstep {arguments}")


def check_units(machine: Machine, root: Path, expected: bytes) -> None:
    machine.shell(
        "head -c 32 /dev/urandom | base64 | install -m 640 -g lockstep /dev/stdin /etc/lockstep/token\n"
        "echo 'LOCKSTEP_WORKER_FLAGS=--threads 1' >/etc/lockstep/environment\n"
        "systemctl enable --now lockstep-coordinator lockstep-worker@cpu lockstep-worker@auto\n"
        "cp /home/job.toml /home/clicks.csv /srv/lockstep"
    )
    wait_until(
        "both workers have joined", lambda: machine.lockstep("nodes --json || true").count('"name"') == 2
    )
    job_id = machine.lockstep("submit job.toml --out out --set cluster.workers=2").strip()
    out = root / "srv/lockstep/out"
    for unit in ("lockstep-worker@auto", "lockstep-coordinator"):
        step = logged_step(out)
        wait_until(f"it trains past step {step}", lambda: logged_step(out) > step)  # noqa: B023
        machine.shell(f"systemctl stop {unit}")
        assert machine.shell(f"systemctl show --value --property=Result {unit}") == "success\n"
        assert not (out / "model.safetensors").exists(), "the job is too short"
        machine.shell(f"systemctl start {unit}")
    wait_until("both workers are back", lambda: machine.lockstep("nodes --json || true").count('"name"') == 2)
    summary = json.loads(machine.lockstep(f"wait {job_id} --json"))
    print(summary)
    assert summary["steps_redone"] == 0
    assert model_of(out) == expected


def check_machine(folder: Path, package: Path, expected: bytes) -> None:
    root = folder / "root"
    run("cp", "--archive", debian_tree(*DEBIAN), root)
    for file in (package, folder / "job.toml", folder / "clicks.csv"):
        shutil.copy(file, root / "home")
    (root / "home/sums.cc").write_text(SEGMENT_PROGRAM)
    machine = Machine(root, folder / "console.log")
    try:
        wait_until("Debian has booted", machine.has_booted)
        # A hardened unit sees the real boot id and not the container's, so it would share no memory.
        machine.shell("umount /proc/sys/kernel/random/boot_id")
        machine.shell(f"cd /home; dpkg --install {package.name}; lockstep run job.toml --workers 2 --out out")
        assert model_of(root / "home/out") == expected
        machine.shell("cd /home; lockstep export out --tables")
        tables = list((root / "home/out/export/tables").iterdir())
        assert {table.read_bytes()[:4] for table in tables} == {b"PAR1"}
        compile_sums = "g++ -std=c++20 sums.cc -o sums $(pkg-config --cflags --libs lockstep)"
        assert machine.shell(f"cd /home; {compile_sums}; ./sums") == SEGMENT_SUMS
        assert machine.shell("dpkg --verify lockstep") == ""
        try:
            check_units(machine, root, expected)
        finally:
            (folder / "journal.log").write_text(machine.shell("journalctl --unit='lockstep*'"))
        machine.shell("dpkg --purge lockstep; ! systemctl is-active lockstep-coordinator")
        assert not (root / "usr/lib/lockstep").exists()
    finally:
        machine.shut_down()


def check_image(folder: Path, package: Path, expected: bytes) -> None:
    """The base is the same plain Debian, so that no registry is needed."""
    buildah = [
        "unshare",
        "--mount",
        "--net",
        "buildah",
        "--storage-driver=vfs",
        f"--root={folder}/images",
        f"--runroot={folder}/runs",
    ]
    os.environ["BUILDAH_ISOLATION"] = "chroot"
    base = run(*buildah, "from", "scratch").strip()
    run(*buildah, "add", base, debian_tree(*DEBIAN), "/")
    run(*buildah, "commit", "--rm", base, "localhost/plain")
    context = folder / "context"
    context.mkdir()
    shutil.copy(package, context)
    recipe = [f"--file={SOURCE}/deploy/Containerfile", "--build-arg=BASE=localhost/plain", "--pull-never"]
    run(*buildah, "build", *recipe, "--tag=localhost/lockstep", context)
    container = run(*buildah, "from", "--pull-never", "localhost/lockstep").strip()
    data = folder / "data"
    data.mkdir()
    write_job(data, EPOCHS)
    os.chown(data, 7700, 7700)
    with_loopback = [*buildah[:3], "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *buildah[3:]]
    run(
        *with_loopback,
        "run",
        f"--volume={data}:/data",
        container,
        "lockstep",
        "run",
        "job.toml",
        "--out",
        "out",
    )
    assert model_of(data / "out") == expected
    assert (data / "out").stat().st_uid == 7700


with scratch() as folder:
    package = Path(os.environ.get("LOCKSTEP_DEB") or build_from_clone(folder))
    expected = plain_run(write_job(folder, EPOCHS))
    check_machine(folder, package, expected)
    check_image(folder, package, expected)
