"""bench/jobs/dlrm.toml in TorchRec on a CPU. Prints its step time and peak memory as one JSON line.

FBGEMM's fused tables update their rows during the backward pass. The dense part is that of dlrm_torch.py.
"""

import argparse
import json
import os
import resource
import statistics
import time

import torch
import torchrec
from dlrm_torch import BATCH, BATCHES, DIM, FIELD_SIZES, RATE, DensePart, random_batch
from torch import Tensor, distributed, nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel, planner, sharding_plan

FIELDS = [f"field{number}" for number in range(len(FIELD_SIZES))]


def fused_tables(batch: int) -> nn.Module:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    shapes = zip(FIELDS, FIELD_SIZES, strict=True)
    tables = torchrec.EmbeddingBagCollection(
        [torchrec.EmbeddingBagConfig(rows, DIM, name, feature_names=[name]) for name, rows in shapes],
        device=torch.device("meta"),
    )
    _apply_optimizer_in_backward(torch.optim.SGD, tables.parameters(), {"lr": RATE})
    # Otherwise the planner gives small tables a slower kernel.
    only_fused = planner.ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])
    placer = planner.EmbeddingShardingPlanner(
        planner.Topology(1, "cpu"), batch, constraints=dict.fromkeys(FIELDS, only_fused)
    )
    plan = placer.plan(tables, sharding_plan.get_default_sharders())
    sharded: nn.Module = DistributedModelParallel(tables, device=torch.device("cpu"), plan=plan)
    return sharded


def by_field(ids: Tensor) -> torchrec.KeyedJaggedTensor:
    sizes = torch.tensor(FIELD_SIZES)
    within = (ids - (sizes.cumsum(0) - sizes)).t().flatten()
    return torchrec.KeyedJaggedTensor(FIELDS, within, lengths=torch.ones(len(within), dtype=torch.int32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--batch", type=int, default=BATCH)
    arguments = parser.parse_args()

    tables, dense = fused_tables(arguments.batch), DensePart()
    optimizer = torch.optim.SGD(dense.parameters(), RATE, fused=True)
    drawn = [random_batch(arguments.batch) for _ in range(BATCHES)]
    batches = [(numbers, by_field(ids), labels) for numbers, ids, labels in drawn]

    def mean_ms(count: int) -> float:
        start = time.perf_counter()
        for numbers, ids, labels in batches[:count]:
            with torch.autocast("cpu", torch.bfloat16, enabled=arguments.precision == "bf16"):
                loss = dense(numbers, tables(ids).values().view(-1, len(FIELDS), DIM), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return 1e3 * (time.perf_counter() - start) / count

    mean_ms(8)
    step_ms = statistics.mean(mean_ms(BATCHES) for _ in range(2))
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({"step_ms": step_ms, "peak_bytes": peak_bytes}))


if __name__ == "__main__":
    main()
