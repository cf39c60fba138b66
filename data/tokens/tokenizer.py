"""Runs Hugging Face's `tokenizers` for data/tokens/tokenizer.cc, which has this script built in.

Each line on the socket is a request, [name, arguments...], and is answered by one of {"result"} or {"error"}.
"""

import sys

# The folder of a script that comes through a descriptor is no place to import from.
if not getattr(sys.flags, "safe_path", False):
    del sys.path[0]

import json
import socket
from typing import Any

CHANNEL = 4
USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>")


class Service:
    def open(self, description: str, end: str | None) -> dict[str, Any]:
        import tokenizers

        self.tokenizer = tokenizers.Tokenizer.from_str(description)
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        if getattr(self.tokenizer.model, "dropout", None):
            self.tokenizer.model.dropout = None
        self.stream = tokenizers.decoders.DecodeStream(skip_special_tokens=False)
        marked = self.tokenizer.encode("a")
        opening = marked.sequence_ids.index(0) if 0 in marked.sequence_ids else 0
        ends = map(self.tokenizer.token_to_id, USUAL_ENDS if end is None else [end])
        return {
            "size": max(self.tokenizer.get_vocab().values(), default=-1) + 1,
            "opening": marked.ids[:opening],
            "end": next((each for each in ends if each is not None), None),
        }

    def encode(self, passages: list[list[str]]) -> list[list[int]]:
        """Of each text between two margins, the tokens that begin in the text."""
        encodings = self.tokenizer.encode_batch(list(map("".join, passages)), add_special_tokens=False)
        kept = []
        for (before, text, after), encoding in zip(passages, encodings, strict=True):
            first, end = len(before), len(before) + len(text) if after else sys.maxsize
            tokens = zip(encoding.ids, encoding.offsets, strict=True)
            kept.append([token for token, (start, _) in tokens if first <= start < end])
        return kept

    def decode(self, tokens: list[int]) -> str:
        return "".join(self.stream.step(self.tokenizer, token) or "" for token in tokens)


def main() -> None:
    service = Service()
    with socket.socket(fileno=CHANNEL).makefile("rw", encoding="utf-8") as channel:
        for line in channel:
            name, *arguments = json.loads(line)
            try:
                answer = {"result": getattr(service, name)(*arguments)}
            except ImportError:
                return
            except Exception as error:  # The library raises no narrower kind.
                answer = {"error": str(error)}
            print(json.dumps(answer), file=channel, flush=True)


if __name__ == "__main__":
    main()
