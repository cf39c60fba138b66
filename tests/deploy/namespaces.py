"""A coordinator and three workers, each a host of its own, give the bytes of `lockstep run`, though
first a worker's link and then the coordinator's is cut and restored."""

import os
import time

from harness import isolate, logged_step, model_of, plain_run, run, scratch, wait_until, write_job
from hosts import Host

COORDINATOR = "10.77.0.1:7700"
EPOCHS = 60
STALL_AFTER_S = 2

isolate()
with scratch() as folder:
    job, out = write_job(folder, EPOCHS), folder / "out"
    expected = plain_run(job)

    run("ip", "link", "add", "bridge0", "up", "type", "bridge")
    # As Debian sets a host up, these two have names that resolve to loopback.
    head = Host(folder, "head", 1, name_resolves_to="127.0.1.1")
    looped = Host(folder, "looped", 3, name_resolves_to="127.0.1.1")
    plain = Host(folder, "plain", 2)
    # Its name, and its first interface, lead to a network that no other host is on.
    multi = Host(folder, "multi", 4, name_resolves_to="10.66.0.4")
    multi.plug_in("eth0", "10.66.0.4", bridge=None)
    for host in (head, plain, looped, multi):
        host.plug_in("eth1", host.address, "bridge0")

    os.environ |= {
        "LOCKSTEP_COORDINATOR": COORDINATOR,
        "LOCKSTEP_TOKEN_FILE": f"{folder}/token",
    }
    (folder / "token").write_text(os.urandom(16).hex())
    for host in (plain, looped, multi):
        host.start("worker", "--threads", "1", "--name", host.name)
    head.start("coordinator", "--listen", "head:7700", "--state", "state", "--token-file", "token")
    wait_until("the coordinator listens", lambda: ":7700" in head.run("ss", "-Hltn"))
    wait_until("three workers have joined", lambda: len(head.ask("nodes")) == 3)

    # It waits for all three, so that a fast machine cannot finish it while a link is down.
    settings = [
        "cluster.workers=3",
        "cluster.min_workers=3",
        "cluster.replicas=2",
        f"cluster.stall_after='{STALL_AFTER_S}s'",
    ]
    job_id = looped.ask("submit", job, "--out", out, *(f"--set={setting}" for setting in settings))["id"]

    def trains_on(workers: int) -> None:
        wait_until(f"the job has {workers} workers", lambda: head.ask("status", job_id)["workers"] == workers)
        step = logged_step(out)
        wait_until(f"it trains past step {step}", lambda: logged_step(out) > step)

    trains_on(3)
    plain.set_link(whole=False)
    wait_until("the job has lost a worker", lambda: head.ask("status", job_id)["workers"] == 2)
    plain.set_link(whole=True)
    trains_on(3)

    head.set_link(whole=False)
    time.sleep(2 * STALL_AFTER_S)
    assert head.ask("status", job_id)["state"] != "done", "the job is too short for the second cut"
    head.set_link(whole=True)

    summary = head.ask("wait", job_id)
    print(summary)
    assert summary["state"] == "done" and summary["recoveries"] >= 1
    assert model_of(out) == expected
    wait_until("all three workers are back", lambda: len(head.ask("nodes")) == 3)
