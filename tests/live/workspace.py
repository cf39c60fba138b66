"""A user's folder, and the program run in it."""

import csv
import http.client
import io
import json
import os
import random
import re
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("LOCKSTEP_PROGRAM", str(SOURCE / "build/lockstep"))
JOB = """
data = { train = "train.csv", label = "label" }
model = { kind = "deepfm", dim = 4, hidden = [16] }
train = { batch = 50, lanes = 4, epochs = 2 }
cluster = { device = "cpu", threads = 1 }
"""


def wait_until(holds, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := holds()):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)
    return result


def table(rows, seed, first_item=0):
    dice = random.Random(seed)
    lines = ["label,x,y,user,item"]
    for _ in range(rows):
        user, item, x = dice.randrange(40), first_item + dice.randrange(60), round(dice.random(), 3)
        label = int(user % 4 * 0.3 + x + 0.1 * dice.random() > 1)
        lines.append(f"{label},{x},{dice.randrange(100) / 8},u{user},i{item}")
    return "\n".join(lines) + "\n"


def setting(*assignments):
    return [word for each in assignments for word in ("--set", each)]


def children_of(process):
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    return [int(pid) for task in tasks for pid in (task / "children").read_text().split()]


class Workspace(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        # Nothing of the caller's, such as the key to a real bucket, may reach the program.
        kept = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        self.environment = kept | {
            "LOCKSTEP_CACHE_DIR": str(self.folder / "cache"),
            "HOME": str(self.folder),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.write("job.toml", JOB)
        self.write("train.csv", table(500, 1))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def read(self, name):
        return (self.folder / name).read_bytes()

    def files(self, name):
        root = self.folder / name
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}

    def call(self, *words, **environment):
        environment = self.environment | environment
        return subprocess.run(
            [PROGRAM, *words],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def succeed(self, *words, **environment):
        done = self.call(*words, **environment)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def ask(self, *words):
        return json.loads(self.succeed(*words, "--json").stdout)

    def refused(self, phrase, *words, status=2, **environment):
        done = self.call(*words, **environment)
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertIn(phrase, done.stderr)
        return done.stderr

    def train(self, out, *assignments):
        return self.ask("run", "job.toml", "--out", out, *setting(*assignments))

    def predictions(self, model, data="train.csv"):
        rows = csv.DictReader(io.StringIO(self.succeed("predict", model, data).stdout))
        return [float(row.get("probability") or row["prediction"]) for row in rows]

    def start(self, name, *words, folder=None, program=PROGRAM, **environment):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [program, *words],
                cwd=folder or self.folder,
                env=self.environment | environment,
                stdout=log,
                stderr=log,
            )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def log(self, name):
        return self.read(f"{name}.log").decode()

    def await_log(self, name, pattern):
        try:
            return wait_until(lambda: re.findall(pattern, self.log(name)), 60)[0]
        except TimeoutError:
            self.fail(f"no {pattern} in:\n{self.log(name)}")

    def stop(self, name, process):
        process.send_signal(signal.SIGTERM)
        self.assertEqual(process.wait(60), 143, self.log(name))

    def serve(self, *words):
        self.server = self.start("serve", "serve", *words, "--listen=127.0.0.1:0")
        self.address = self.await_log("serve", r"listening on http://([^/]+)")

    def request(self, path, body=None, **headers):
        """Returns the status, and the answer as JSON if it is."""
        connection = http.client.HTTPConnection(self.address)
        self.addCleanup(connection.close)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        return response.status, json.loads(text) if "json" in response.headers["Content-Type"] else text

    def infer(self, **columns):
        """Returns the version and the predictions."""
        status, answer = self.request("/v2/models/model/infer", inference(**columns))
        self.assertEqual(status, 200, answer)
        return answer["model_version"], answer["outputs"][0]["data"]


def inference(**columns):
    columns = {"x": ["0.5"], "y": ["2"], "user": ["u1"], "item": ["i1"]} | columns
    return {
        "inputs": [
            {"name": name, "shape": [len(cells)], "datatype": "BYTES", "data": cells}
            for name, cells in columns.items()
        ]
    }
