"""`lockstep serve`, as its clients see it."""

import csv
import io
import json
import re
import shutil
import socket
import threading
import unittest

import numpy as np
import tritonclient.http as triton
from workspace import Workspace, inference, wait_until

INFER = "/v2/models/model/infer"


def tensor(name, values, binary=True):
    array = np.asarray(values)
    array = array.astype(object) if array.dtype.kind == "U" else array
    made = triton.InferInput(name, list(array.shape), triton.np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, binary)


class Served(Workspace):
    def client(self):
        return self.enterContext(triton.InferenceServerClient(self.address))

    def metric(self, name):
        return float(
            re.search(f"^lockstep_serve_{re.escape(name)} (.*)", self.request("/metrics")[1], re.M)[1]
        )

    def columns(self, name="train.csv"):
        rows = list(csv.DictReader(io.StringIO(self.read(name).decode())))
        return {name: [row[name] for row in rows] for name in rows[0]}


class ProtocolTest(Served):
    def test_tritonclient_gets_the_answers_of_predict(self):
        self.train("run")
        version = self.ask("export", "run")["version"]
        self.serve("run/export", "--name=ranker")
        client = self.client()
        self.assertTrue(
            client.is_server_live() and client.is_server_ready() and client.is_model_ready("ranker")
        )
        self.assertFalse(client.is_model_ready("other"))
        self.assertEqual(client.get_server_metadata()["name"], "lockstep")
        metadata = client.get_model_metadata("ranker")
        self.assertEqual([each["name"] for each in metadata["inputs"]], ["x", "y", "item", "user"])
        self.assertEqual(metadata["versions"], [version])

        texts = self.columns()
        typed = texts | {"x": np.array(texts["x"], np.float64), "y": np.array(texts["y"], np.float32)}
        whole = client.infer("ranker", [tensor(*each) for each in texts.items()]).as_numpy("prediction")
        np.testing.assert_allclose(whole, self.predictions("run"), atol=1e-7)
        for binary in (True, False):
            for rows in (1, 2, 7, 33, 100):
                inputs = [tensor(name, values[5 : 5 + rows], binary) for name, values in typed.items()]
                outputs = [triton.InferRequestedOutput("prediction", binary)]
                result = client.infer("ranker", inputs, version, outputs, request_id='a"b')
                np.testing.assert_array_equal(result.as_numpy("prediction"), whole[5 : 5 + rows])
                self.assertEqual(
                    (result.get_response()["model_version"], result.get_response()["id"]), (version, 'a"b')
                )

    def test_whole_numbers_lists_and_classes(self):
        rows = [f'{"abc"[row % 3]},{row % 7},{row % 4}|{row % 5},"[{row % 2}, 0.5]"' for row in range(60)]
        self.write("train.csv", "\n".join(["label,user_id,tags,place", *rows, ""]))
        self.train("run", 'data.bags={ tags = "|" }', 'data.vectors=["place"]')
        self.serve("run")
        at = np.arange(60)
        inputs = {
            "user_id": (at % 7).astype(np.int32),
            "tags": np.stack([at % 4, at % 5], 1),
            "place": np.stack([at % 2, at * 0 + 0.5], 1),
        }
        got = self.client().infer("model", [tensor(*each) for each in inputs.items()]).as_numpy("prediction")
        texts = (
            self.client()
            .infer("model", [tensor(*each) for each in self.columns().items()])
            .as_numpy("prediction")
        )
        np.testing.assert_array_equal(got, texts)
        lines = csv.DictReader(io.StringIO(self.succeed("predict", "run", "train.csv").stdout))
        self.assertEqual(["abc"[best] for best in got.argmax(1)], [line["prediction"] for line in lines])

    def test_a_model_of_events_recommends(self):
        self.write(
            "events.csv",
            "u,i\n" + "".join(f"u{user},i{(user + at) % 30}\n" for user in range(40) for at in range(6)),
        )
        self.write(
            "job.toml",
            'data = { train = "events.csv", events = { user = "u", item = "i" } }\nmodel.kind = "sasrec"\n'
            'train.steps = 5\ncluster.device = "cpu"\noutput.export_every = 2\n',
        )
        self.train("run")
        self.serve("run/exports")
        result = self.client().infer(
            "model", [tensor(*each) for each in self.columns("events.csv").items()], parameters={"top": 3}
        )
        got = zip(result.as_numpy("user"), result.as_numpy("rank"), result.as_numpy("item"), strict=True)
        lines = csv.reader(self.succeed("recommend", "run", "events.csv", "--top=3").stdout.splitlines()[1:])
        self.assertEqual(
            [[user.decode(), f"{rank:.0f}", item.decode()] for user, rank, item in got],
            [line[:3] for line in lines],
        )

    def test_bad_requests_get_their_cause_and_unseen_ids_are_counted(self):
        self.train("run")
        self.serve("run")
        first = inference()["inputs"][0]
        changed = lambda **keys: {"inputs": [first | keys, *inference()["inputs"][1:]]}  # noqa: E731
        for body, cause in [
            ("{", "not valid JSON"),
            ("[" * 1000 + "]" * 1000, "not valid JSON"),
            ({}, '"inputs" is missing'),
            ({"inputs": [first]}, 'no column "y"'),
            ({"inputs": [first, *inference()["inputs"]]}, "two columns"),
            (inference(x=["1", "2"]), "it has 1 row"),
            (inference(x=["dear"]), "row 1: "),
            (changed(datatype="FP32"), "not of its datatype"),
            (changed(datatype="STRING"), "no datatype"),
            (changed(shape=[2]), "its shape calls for 2 values"),
            (changed(shape=[-1]), "a size in a shape"),
            (changed(shape=[10_001]), "10,000 rows"),
            (changed(shape=[2, 2**63]), "2,000,000 values"),
            (changed(parameters={"binary_data_size": 9}), "cut short"),
            (inference() | {"outputs": [{"name": "score"}]}, 'no output "score"'),
        ]:
            with self.subTest(cause):
                status, answer = self.request(INFER, body)
                self.assertEqual(status, 400)
                self.assertIn(cause, answer["error"])
        self.assertEqual(self.request(INFER, " " * (9 << 20))[0], 413)
        self.assertEqual(self.request(INFER)[0], 405)
        self.assertEqual(self.request("/v2/models/model/versions/0/infer", inference())[0], 404)
        self.assertEqual(self.infer(x=[], y=[], user=[], item=[])[1], [])
        self.infer(x=[None] * 4, y=["2"] * 4, user=["u1"] * 4, item=["i1", "i2", "i3", "new"])
        self.assertEqual(
            [self.metric(f'unseen_share{{column="{name}"}}') for name in ("user", "item")], [0, 0.25]
        )
        self.assertEqual(self.metric('requests_total{code="400"}'), 15)

        body = json.dumps(inference()).encode()
        with socket.create_connection(self.address.split(":")) as slow:
            slow.sendall(f"POST {INFER} HTTP/1.1\r\nExpect: 100-continue\r\n".encode())
            slow.sendall(b"Transfer-Encoding: chunked\r\n\r\n")
            self.assertIn(b"100 Continue", slow.recv(100))
            slow.sendall(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))
            self.assertIn(b"200 OK", slow.recv(100))
        self.stop("serve", self.server)

    def test_who_may_ask_and_how_often(self):
        self.train("run")
        self.refused("needs a token", "serve", "run", "--listen=0.0.0.0:0")
        self.serve("run", "--max-rate=3")
        self.assertEqual(self.request(INFER, inference(), Host="example.org")[0], 403)
        self.assertEqual(self.request(INFER, inference(), Origin="http://example.org")[0], 403)
        statuses = [self.request(INFER, inference())[0] for _ in range(100)]
        self.assertEqual((statuses[:3], set(statuses)), ([200] * 3, {200, 429}))

        self.write("token", "0123456789abcdef\n")
        self.serve("run", "--token-file=token")
        for path, body in (
            (INFER, inference()),
            ("/metrics", None),
            ("/v2/models/model", None),
            ("/v2/models/model/resume", ""),
        ):
            self.assertEqual(self.request(path, body)[0], 401)
            self.assertEqual(self.request(path, body, Authorization="Bearer 0123456789abcdeg")[0], 401)
            self.assertEqual(self.request(path, body, Authorization="Bearer 0123456789abcdef")[0], 200)
        self.assertEqual(self.request("/v2/health/ready")[0], 200)


class VersionsTest(Served):
    def setUp(self):
        super().setUp()
        self.train("run", "output.export_every=2", "output.keep=20")
        self.exports = sorted((self.folder / "run/exports").iterdir())
        self.versions = [
            json.loads((path / "model.json").read_text())["model_checksum"] for path in self.exports
        ]
        (self.folder / "live").mkdir()
        self.serve(self.exports[0], "--watch=live")

    def deliver(self, *numbers):
        for number in numbers:
            shutil.copytree(
                self.exports[number], self.folder / "live" / self.exports[number].name, dirs_exist_ok=True
            )

    def await_version(self, number):
        wait_until(lambda: self.infer()[0] == self.versions[number])

    def test_every_answer_is_that_of_the_version_that_it_names(self):
        columns = {name: cells[:40] for name, cells in self.columns().items()}
        answers, is_over = [], threading.Event()

        def ask():
            while not is_over.is_set():
                answers.append(self.request(INFER, inference(**columns)))

        asker = threading.Thread(target=ask)
        asker.start()
        for number in range(1, 10):
            self.deliver(number)
            self.await_version(number)
        is_over.set()
        asker.join()
        expected = {}
        for number, version in enumerate(self.versions):
            self.ask("export", "run", f"--step={2 * number + 2}", "-o", "one")
            expected[version] = self.predictions("one")[:40]
        for status, answer in answers:
            self.assertEqual(status, 200)
            np.testing.assert_allclose(
                answer["outputs"][0]["data"], expected[answer["model_version"]], atol=1e-7
            )

    def test_a_gap_or_damage_leaves_the_old_model_serving(self):
        self.deliver(2)
        self.await_log("serve", "there is a gap in the chain")
        shutil.copytree(self.exports[1], self.folder / "broken")
        (self.folder / "broken/delta.safetensors").write_bytes(
            self.read("broken/delta.safetensors")[:-4] + b"oops"
        )
        (self.folder / "broken").rename(self.folder / "live" / self.exports[1].name)
        self.await_log("serve", "does not match its checksum")
        self.assertEqual((self.infer()[0], self.metric("refused_exports_total")), (self.versions[0], 2))
        self.deliver(1)
        self.await_version(2)

        # A whole export heals a gap, and the deltas from before it are of no more use.
        self.ask("export", "run", "--step=14", "-o", "live/00000006-whole")
        self.deliver(7)
        self.await_version(7)
        self.deliver(3, 8)
        self.await_version(8)
        self.assertNotIn(self.versions[3], self.log("serve"))

    def test_deltas_that_all_follow_the_base_replace_each_other(self):
        for number in (3, 6):
            self.ask(
                "export",
                "run",
                f"--step={2 * number + 2}",
                "--since",
                self.exports[0],
                "-o",
                f"live/{number}",
            )
            self.await_version(number)

    def test_a_rollback_holds_until_it_is_lifted(self):
        for number in range(1, 7):
            self.deliver(number)
            self.await_version(number)
        for number in (5, 4):
            self.assertEqual(
                self.request("/v2/models/model/rollback", "")[1]["version"], self.versions[number]
            )
        self.assertEqual(self.request("/v2/models/model/versions/unknown/rollback", "")[0], 400)
        for number in (0, 1):
            self.assertEqual(
                self.request(f"/v2/models/model/versions/{self.versions[number]}/rollback", "")[0], 200
            )
            self.assertEqual(self.infer()[0], self.versions[number])
        self.deliver(7, 9)
        self.await_log("serve", "gap")
        self.assertEqual((self.infer()[0], self.metric("rolled_back")), (self.versions[1], 1))
        self.request("/v2/models/model/resume", "")
        self.await_version(7)


if __name__ == "__main__":
    unittest.main()
