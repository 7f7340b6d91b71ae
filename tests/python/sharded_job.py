"""sharded_job.py CASE...: under torchrun, trains a small transformer in each of those ways, and logs to CASE.jsonl."""

import sys
import time
from pathlib import Path

import apex_hooks
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

BATCH, SEQ, WIDTH, HEAD, HIDDEN, VOCAB, LAYERS, STEPS = 4, 8, 32, 8, 64, 51, 2, 3
IDLE_STEPS = 40  # a step looks at one weight for `rebind` and `divergence`, and these reach them all


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)

    def forward(self, x):
        q, k, v = (part(self.norm(x)).unflatten(-1, (-1, HEAD)).transpose(1, 2) for part in (self.q, self.k, self.v))
        x = x + self.o(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(self.up(x).relu())


class Net(nn.Module):
    checkpointed = False

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(VOCAB, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCAB, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.embedding(tokens) / WIDTH
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.checkpointed else block(x)
        return self.head(x)


def mesh(**sizes):
    return init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))


def tensor_parallel(model, ranks):
    for block in model.blocks:
        plan = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
        parallelize_module(block, ranks, plan | {"o": RowwiseParallel(), "down": RowwiseParallel()})
    return model


def sharded(model, ranks, **settings):
    for module in (*model.blocks, model):
        fully_shard(module, mesh=ranks, **settings)
    return model


# Each gives the model, this rank's part of the batch, and the number of parts.
def ddp():
    return DistributedDataParallel(Net()), dist.get_rank(), 4


def fsdp():
    return sharded(Net(), mesh(dp=4)), dist.get_rank(), 4


def fsdp_bf16_checkpointed():
    model = sharded(Net(), mesh(dp=4), mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))
    model.checkpointed = True
    return model, dist.get_rank(), 4


def hsdp():
    return sharded(Net(), mesh(outer=2, inner=2)), dist.get_rank(), 4


def tp():
    return tensor_parallel(Net(), init_device_mesh("cpu", (4,))), 0, 1


def fsdp_tp():
    ranks = mesh(outer=2, inner=2)  # names that tell nothing
    return sharded(tensor_parallel(Net(), ranks["inner"]), ranks["outer"]), ranks["outer"].get_local_rank(), 2


def ddp_tp():
    ranks = mesh(tp=2, dp=2)  # the tensor axis is the outer one
    model = DistributedDataParallel(tensor_parallel(Net(), ranks["tp"]), device_mesh=ranks["dp"])
    return model, ranks["dp"].get_local_rank(), 2


def batch_for(step):
    return torch.randint(VOCAB, (BATCH, SEQ), generator=torch.Generator().manual_seed(step))


def loss_of(model, tokens):
    return F.cross_entropy(model(tokens).flatten(0, 1).float(), tokens.flatten())


def train(name, model, part=0, parts=1):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, foreach=False)
    with attach(name, model, optimizer=optimizer) as hooks:
        tokens = batch_for(0).chunk(parts)[part]
        hooks.verify_shapes({"vocab": VOCAB}, lambda check: check.expect("logits", model(tokens), "batch seq vocab"))
        for step in range(STEPS):
            tokens = batch_for(step).chunk(parts)[part]
            loss = loss_of(model, tokens)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            hooks.step(tokens=tokens.numel(), loss=loss)
        for _ in range(IDLE_STEPS):
            hooks.step()


def attach(name, model, **options):
    return apex_hooks.attach(model, log=f"{name}.jsonl", peak_tflops=1, skip=["cores"], quiet=True, **options)


def keep_error(name, work):
    try:
        work()
    except apex_hooks.CheckError as error:
        Path(f"{name}.{dist.get_rank()}.txt").write_text(str(error))


def planted_faults():
    rank = dist.get_rank()
    model = Net()
    with attach("drift", model) as hooks:
        for parameter in model.parameters() if rank == 3 else ():
            parameter.data += 1
        hooks.step()

    keep_error("unlike", lambda: attach("unlike", model))
    for absent in (2, 0):
        if rank != absent:
            keep_error(f"absent{absent}", lambda: attach("absent", model, timeout=2))
        dist.barrier()


def partial_loss():
    ranks = mesh(tp=4)
    with attach("partial_loss", Net()) as hooks:
        for reduction in ("sum", "avg", "max"):
            hooks.step(loss=DTensor.from_local(torch.tensor(dist.get_rank() + 1.0), ranks, [Partial(reduction)]))


def context_parallel():
    """Two sequences, each cut in two."""
    ranks = mesh(dp=2, cp=2)
    shards = {"flattened": ranks._flatten("dp_cp"), "both": ranks, "dp": ranks["dp"], "cp": ranks["cp"]}
    for name, along in shards.items():
        with attach(f"context_{name}", sharded(Net(), along)) as hooks:
            hooks.step(tokens=SEQ // 2, samples=1)


def subgroup():
    group = dist.new_group([1, 3])
    if dist.get_rank() % 2 == 1:
        with attach("subgroup", Net(), process_group=group) as hooks:
            hooks.step(tokens=dist.get_rank())


def late_rank():
    """Rank 0 takes no step until the others have taken all of theirs."""
    with attach("late_rank", Net()) as hooks:
        for turn in (False, True):
            for _ in range(300 if turn == (dist.get_rank() == 0) else 0):
                hooks.step(tokens=1)
                time.sleep(0.002)
            dist.barrier()


def unfinished():
    global kept
    kept = attach("unfinished", Net())
    kept.step(tokens=1)
    dist.barrier()
    dist.destroy_process_group()
    kept.step(tokens=1)


def stuck():
    hooks = attach("stuck", Net(), timeout=3)
    if dist.get_rank() == 1:
        time.sleep(100)
    hooks.rebind()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for case in sys.argv[1:]:
        if setting := globals()[case]():
            train(case, *setting)
