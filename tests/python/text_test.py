"""Text and JSON Lines reach a model as the tokens that its tokenizer gives."""

import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

WORDS = ["the", "cat", "sat", "naïve", "日本語", "🙂", "1234", "\n", "   ", "lockstep", "on", "a", "mat."]
JOB = """data.tokenizer = "tokenizer.json"
model = { kind = "llama", blocks = 1, width = 16, heads = 2, context = 32 }
train = { batch = 4, lanes = 2, steps = 3 }
cluster.device = "cpu"
"""
START, END = 0, 1


def prose(words, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def small_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", START)])
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=280, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([prose(200)], trainer)
    return tokenizer


class TextTest(unittest.TestCase):
    tokenizer = small_tokenizer()

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.tokenizer.save(str(self.folder / "tokenizer.json"))
        self.write("job.toml", JOB)

    def write(self, name, content):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def lines(self, *objects):
        return self.write("lines.jsonl", "".join(json.dumps(each) + "\n" for each in objects))

    def ids(self, tokens):
        np.save(self.folder / "ids.npy", tokens)
        return "ids.npy"

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def lockstep(self, *words, status=0, **environment):
        done = subprocess.run(
            [sys.executable, "-m", "lockstep", *words, "--json"],
            cwd=self.folder,
            env=os.environ | {"LOCKSTEP_CACHE_DIR": str(self.folder / "cache")} | environment,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr if status else json.loads(done.stdout)

    def train(self, files, *settings, **more):
        flags = [f"--set={each}" for each in (f"data.train={json.dumps(files)}", *settings)]
        return self.lockstep("run", "job.toml", "--out=out", "--force", *flags, **more)

    def loss(self, file):
        return self.lockstep("eval", "out", file)["loss"]

    def test_long_texts_have_the_tokens_of_the_whole(self):
        first, second = prose(60_000), prose(40, 1)
        tokens = [START, *self.encode(first), END, START, *self.encode(second)]
        expected = self.train([self.ids(tokens)], "data.holdout=0.9")
        saved = self.write("a.txt", ("\ufeff" + first).replace("\n", "\r\n"))
        found = self.train([saved, self.write("b.gz", gzip.compress(second.encode()))], "data.holdout=0.9")
        self.assertEqual([found["fingerprint"], found["test"]], [expected["fingerprint"], expected["test"]])

    def test_only_an_answer_and_its_end_are_learnt(self):
        prompt, answer = "the cat sat on", " a mat."
        read = [START, *self.encode(prompt)]
        learnt = [*self.encode(answer), END]
        self.train([self.write("a.txt", prose(200))])
        whole, start = ((len(each) - 1) * self.loss(self.ids(each)) for each in (read + learnt, read))
        for key in ("answer", "completion"):
            found = self.loss(self.lines({"prompt": prompt, key: answer, "id": 7}))
            self.assertAlmostEqual(found, (whole - start) / len(learnt), 4)
        self.assertAlmostEqual(
            self.loss(self.lines({"text": prompt + answer})), self.loss(self.ids(read + learnt)), 5
        )

    def test_a_step_is_the_mean_over_the_learnt_tokens_on_any_workers(self):
        pairs = self.lines(*({"q": prose(1 + seed % 3, seed), "a": prose(1, -seed)} for seed in range(9)))
        keys = "data.prompt=q", "data.answer=a", "train.batch=16"
        one, two = (self.train([pairs], *keys, f"cluster.workers={count}") for count in (1, 2))
        self.assertEqual(one["fingerprint"], two["fingerprint"])
        self.train([pairs], *keys, "optimizer.rate=1e-20")
        first_step = json.loads((self.folder / "out/metrics.jsonl").read_text().splitlines()[0])
        self.assertAlmostEqual(first_step["loss"], self.loss(pairs), 5)

    def test_generate_answers_and_stops_at_the_end_token(self):
        pairs = self.lines(*[{"prompt": "the cat", "answer": " 日本語🙂"}] * 8)
        self.train([pairs], "train.steps=150", "optimizer.rate=0.02")
        self.lockstep("export", "out", "--format=hf", "--output=tuned")
        for model in ("out", "tuned"):
            found = self.lockstep("generate", model, "--prompt=the cat", "--temperature=0")
            self.assertEqual(
                [found["text"], found["tokens"]], [" 日本語🙂", [*self.encode(" 日本語🙂"), END]]
            )

    def test_what_is_wrong_is_named(self):
        sound = json.dumps({"text": prose(50)}) + "\n"
        for line, cause in [
            ('{"text": "cut', "not one whole JSON object"),
            ('{"text": 7}', 'the value of "text" is not a text'),
            ('{"messages": []}', 'its keys are ["messages"]'),
        ]:
            file = self.write("bad.jsonl", sound + line)
            self.assertRegex(self.train([file], status=2), r"bad.jsonl:2: .*" + cause.replace("[", r"\["))
        self.assertEqual(self.train([file], "data.bad_rows=skip")["steps"], 3)
        text = self.write("a.txt", prose(200))
        self.assertIn("pip install tokenizers", self.train([text], status=2, LOCKSTEP_PYTHON="false"))
        self.assertIn("has only 100", self.train([text], "model.vocab=100", status=2))
        self.assertIn('no token "<eot>"', self.train([text], "data.end_token=<eot>", status=2))
        self.assertIn("the tokenizer.json in it", self.train([text], "data.tokenizer=.", status=2))
        self.write("tokenizer.json", "{}")
        self.assertIn("the tokenizer cannot be used", self.train([text], status=2))


if __name__ == "__main__":
    unittest.main()
