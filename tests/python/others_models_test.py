"""Modules of transformers and of TorchRec, as they come. Each class is skipped where its library is not."""

import importlib.util
import unittest

import lockstep
import lockstep.torch
import torch
from torch import nn
from torch.nn import functional as F
from torch_jobs import JobCase

ROWS = 16


def needs(name):
    return unittest.skipUnless(importlib.util.find_spec(name), f"there is no {name}")


@needs("transformers")
class Transformers(JobCase):
    def follow_language_model(self, model):
        def example(tokens, following):
            return {"input_ids": tokens, "labels": tokens}

        print(self.follow_text(model, 16, example, lambda *both: model(**example(*both)).loss))
        self.assertEqual(self.stored_layers().count("attention"), 2)

    def test_gpt2(self):
        from transformers import GPT2Config, GPT2LMHeadModel

        sizes = {
            "n_positions": 32,
            "n_embd": 32,
            "n_layer": 2,
            "n_head": 4,
            "bos_token_id": 0,
            "eos_token_id": 0,
        }
        self.follow_language_model(GPT2LMHeadModel(GPT2Config(vocab_size=256, **sizes)).eval())
        self.assertEqual(self.stored_layers().count("gelu"), 2)

    def test_llama(self):
        from transformers import LlamaConfig, LlamaForCausalLM

        sizes = {
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
        }
        self.follow_language_model(
            LlamaForCausalLM(LlamaConfig(vocab_size=256, num_hidden_layers=2, **sizes))
        )
        self.assertEqual(self.stored_layers().count("rms_norm"), 5)

    def test_bert(self):
        from torch_jobs import write_table
        from transformers import BertConfig, BertForSequenceClassification

        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_hidden_layers": 2}
        model = BertForSequenceClassification(BertConfig(vocab_size=99, **sizes)).eval()
        mask = (torch.arange(12) < torch.randint(3, 13, (ROWS, 1))).long()
        inputs = {"input_ids": torch.randint(1, 99, (ROWS, 12)) * mask, "attention_mask": mask}
        label = torch.arange(ROWS) % 2
        write_table(self.folder / "rows.csv", inputs | {"label": label})
        lockstep.torch.export(model, inputs | {"labels": label}, self.program)
        self.train(ROWS)
        print(self.assert_follows(model, lambda: model(**inputs, labels=label).loss))


class Dlrm(nn.Module):
    def __init__(self, crosses):
        from torchrec.models import dlrm
        from torchrec.modules.crossnet import LowRankCrossNet

        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(10, 8) for _ in range(3))
        self.dense = dlrm.DenseArch(5, [16, 8])
        self.mix = (
            dlrm.InteractionDCNArch(3, LowRankCrossNet(32, 2, 4)) if crosses else dlrm.InteractionArch(3)
        )
        self.over = dlrm.OverArch(32 if crosses else 14, [16, 1])

    def forward(self, dense, ids):
        rows = torch.stack([table(ids[:, at]) for at, table in enumerate(self.tables)], 1)
        return self.over(self.mix(self.dense(dense), rows))[:, 0]


@needs("torchrec")
class TorchRec(JobCase):
    def test_dlrm_and_dcn(self):
        for crosses in (False, True):
            inputs = {"dense": torch.randn(ROWS, 5), "ids": torch.randint(10, (ROWS, 3))}
            table = {"dense": inputs["dense"], **dict(zip("abc", inputs["ids"].T, strict=True))}
            label, loss = (torch.arange(ROWS) % 2).float(), F.binary_cross_entropy_with_logits
            print(
                self.follow_table(
                    Dlrm(crosses), inputs, label, loss, table=table, columns={"ids": ["a", "b", "c"]}
                )
            )
            self.assertEqual(self.stored_layers().count("embedding"), 3)

    def test_a_collection_takes_the_place_of_torchrecs(self):
        import torchrec

        configs = [
            torchrec.EmbeddingBagConfig(
                name=name, embedding_dim=width, num_embeddings=9, feature_names=[name]
            )
            for name, width in [("user", 4), ("tags", 8), ("shop", 4)]
        ]
        client = self.enterContext(lockstep.LocalCluster()).connect()
        for is_weighted in (False, True):
            theirs = torchrec.EmbeddingBagCollection(configs, is_weighted=is_weighted)
            rule = lockstep.Optimizer("sgd", 0.1)
            tables = {each.name: client.table(each.name, each.embedding_dim, rule) for each in configs}
            ours = lockstep.torch.EmbeddingBagCollection(tables)
            ours.tables.load_state_dict(theirs.embedding_bags.state_dict())
            optimizer = torch.optim.SGD(theirs.parameters(), 0.1)
            for _ in range(3):
                lengths = torch.randint(3, (4 * 5,))
                ids = torch.randint(9, (int(lengths.sum()),))
                weights = torch.rand(len(ids)) if is_weighted else None
                features = torchrec.KeyedJaggedTensor(
                    ["shop", "unused", "tags", "user"], ids, weights, lengths
                )
                results = [each(features) for each in (ours, theirs)]
                torch.testing.assert_close(*(each.to_dict() for each in results))
                optimizer.zero_grad()
                sum(each.values().sin().sum() for each in results).backward()
                optimizer.step()
                lockstep.torch.step(ours)
            torch.testing.assert_close(
                lockstep.torch.for_serving(ours)(features).values(), theirs(features).values()
            )


if __name__ == "__main__":
    unittest.main()
