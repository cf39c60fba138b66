"""Jobs that train on files as they arrive."""

import json
import os
import signal
import time
import unittest

from workspace import JOB, Workspace, children_of, table, wait_until


class FollowTest(Workspace):
    def setUp(self):
        super().setUp()
        self.write(
            "job.toml",
            JOB.replace('train = "train.csv"', 'train = "log", follow = true').replace(", epochs = 2", "")
            + 'output.export_every = "300ms"\n',
        )
        self.write("log/m.csv", table(120, 0))

    def logged(self):
        path = self.folder / "out/metrics.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def await_files(self, count):
        wait_until(lambda: sum("progressive_loss" in line for line in self.logged()) >= count)

    def follow(self, *flags):
        return self.start("run", "run", "job.toml", "--out=out", *flags)

    def summary(self):
        return json.loads(self.read("out/summary.json"))

    def test_each_file_is_learnt_once_through_crashes_and_a_replay_gives_the_same_bytes(self):
        run = self.follow("--workers=3")
        self.await_files(1)
        # Their names do not tell their order.
        for count, name in enumerate("zakb", 2):
            self.write(f"log/day={name}/part.csv", table(70 + count, count))
            self.await_files(count)
            if name == "z":
                os.kill(children_of(run)[0], signal.SIGKILL)
            if name == "a":
                run.kill()
                run.wait()
                run = self.follow("--resume", "--workers=2")
        self.stop("run", run)
        self.assertEqual((self.summary()["files"], self.summary()["samples"]), (5, 120 + 72 + 73 + 74 + 75))

        self.write("log/late.csv", table(50, 9))
        self.ask("run", "out/job.toml", "--out=replay", "--workers=1")
        for name in ("model.safetensors", "metrics.jsonl"):
            self.assertEqual(self.read(f"replay/{name}"), self.read(f"out/{name}"))
        self.succeed("verify", "out", "--from=0")
        self.ask("apply", *sorted((self.folder / "out/exports").iterdir()), "-o", "applied")
        self.ask("export", "out")
        self.assertEqual(self.files("applied"), self.files("out/export"))

        self.write("log/day=k/part.csv", table(74, 99))
        done = self.call("run", "out/job.toml", "--out=changed")
        self.assertNotEqual(done.returncode, 0)
        self.assertIn("day=k/part.csv", done.stderr)

    def test_a_batch_is_scored_before_it_is_learnt(self):
        self.write("log/m.csv", table(50, 0))
        run = self.follow(
            "--set=output.keep=9", "--set=output.checkpoint_every=1", "--set=optimizer.rate=0.05"
        )
        self.await_files(1)
        # New ids would read as zeros in an export, and as random rows in training.
        self.write("log/n.csv", table(50, 0))
        self.await_files(2)
        self.stop("run", run)
        self.ask("export", "out", "--step=1", "-o", "before")
        self.assertAlmostEqual(
            self.logged()[1]["progressive_loss"], self.ask("eval", "before", "log/n.csv")["loss"], places=5
        )

    def test_a_half_written_file_waits_and_a_bad_one_is_set_aside(self):
        run = self.follow()
        self.await_files(1)
        text = table(200, 1)
        self.write("log/copying.csv.tmp", text)
        self.write("log/cut.csv", text[:1003].rstrip())
        self.write("log/bad.csv", text.replace("\n1,", "\n1,oops,", 1))
        with (self.folder / "log/open.csv").open("w") as slow:
            slow.write(text[: text.index("\n", 1000) + 1])
            slow.flush()
            self.await_log("run", r"bad\.csv:\d+: .*set aside")
            time.sleep(1)
            self.assertEqual(len(self.logged()), 3)
            slow.write(text[text.index("\n", 1000) + 1 :])
        self.write("log/cut.csv", text)
        self.await_files(3)
        self.stop("run", run)
        self.assertEqual(
            [self.summary()[key] for key in ("files", "files_set_aside", "samples")], [3, 1, 520]
        )

        self.write("log/bad.csv", text)
        (self.folder / "log/open.csv").rename(self.folder / "log/rotated.csv")
        run = self.follow("--resume")
        self.await_files(4)
        self.stop("run", run)
        self.assertEqual(
            [self.summary()[key] for key in ("files", "files_set_aside", "samples")], [4, 0, 720]
        )

    def test_a_new_row_reaches_the_server(self):
        run = self.follow("--workers=2")
        wait_until(lambda: list(self.folder.glob("out/exports/*/model.json")))
        self.serve("out/exports", "--watch=out/exports")

        def is_known():
            answers = self.infer(x=["0.5"] * 2, y=["2"] * 2, user=["u1"] * 2, item=["fresh", "never"])[1]
            return answers[0] != answers[1]

        self.assertFalse(is_known())
        os.kill(children_of(run)[0], signal.SIGKILL)
        self.write("log/n.csv", "label,x,y,user,item\n1,0.5,2,u1,fresh\n")
        wait_until(is_known)
        self.stop("run", run)
        version = self.ask("export", "out")["version"]
        wait_until(lambda: self.infer()[0] == version)

    def test_settings_that_need_an_end_are_refused(self):
        for assignment in ("train.epochs=2", "optimizer.schedule=cosine", "train.early_stop.patience=2"):
            self.refused("with data.follow", "check", "job.toml", "--set", assignment)
        self.refused("matches no file yet", "check", "job.toml", "--set=data.train=elsewhere")

    def test_a_job_with_a_length_ends_by_itself(self):
        self.assertEqual(self.train("out", "train.steps=2")["state"], "done")


if __name__ == "__main__":
    unittest.main()
