"""On a CUDA model: eager, compiled, and under FSDP with NCCL."""

import apex_hooks
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch._inductor import config as inductor
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint

BATCH, SEQ, HEADS, WIDTH, STEPS = 4, 128, 4, 256, 5
FORWARD = BATCH * (2 * SEQ * 4 * WIDTH**2 + 4 * WIDTH * SEQ * (SEQ + 1) // 2)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(x).view(BATCH, SEQ, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        return self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))


def block():
    return nn.Sequential(Attention()).cuda()


@pytest.fixture
def train(tmp_path, records):
    torch.compiler.reset()

    def train(model, forward=None):
        losses = []
        with apex_hooks.attach(model, log=tmp_path / "run.jsonl") as hooks:
            for _ in range(STEPS):
                x = torch.randn(BATCH, SEQ, WIDTH, device="cuda", requires_grad=True)
                with torch.autocast("cuda", torch.bfloat16):
                    loss = (forward or model)(x).float().square().mean()
                loss.backward()
                model.zero_grad()
                hooks.step(tokens=BATCH * SEQ, loss=loss)
                losses.append(loss.item())
        assert [step["loss"] for step in records("step")] == losses
        return records("step")

    return train


def assert_counted(steps):
    assert [step["flops"]["model"] for step in steps] == [3 * FORWARD] * STEPS
    assert all(0 < step["mfu"] < 1 for step in steps)


def assert_booked_to_modules(records):
    modules = {it["name"]: (it["forward"], it["backward"]) for it in records("summary")[0]["modules"]}
    out = STEPS * 2 * BATCH * SEQ * WIDTH**2
    forward = {"0": STEPS * FORWARD - 4 * out, "0.out": out, "0.qkv": 3 * out}
    assert modules == {name: (flops, 2 * flops) for name, flops in forward.items()}


def test_eager(train, records):
    assert_counted(train(block()))
    assert_booked_to_modules(records)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled(train, records, mode):
    assert_counted(train(torch.compile(block(), mode=mode)))
    assert_booked_to_modules(records)


def test_a_compiled_checkpoint_is_recompute(train, records):
    model = block()
    steps = train(model, torch.compile(lambda x: checkpoint(model, x, use_reentrant=False)))
    assert_counted(steps)
    assert {step["flops"]["recompute"] for step in steps} == {FORWARD - 2 * BATCH * SEQ * WIDTH**2}
    assert_booked_to_modules(records)


@inductor.patch(max_autotune_gemm=True, max_autotune_gemm_backends="TRITON")
@inductor.patch({"test_configs.max_mm_configs": 2})
def test_triton_matmuls_are_declared(train, records):
    assert [step["mfu"] for step in train(torch.compile(block()))] == [None] * STEPS
    assert "inductor::generated_kernel" in records("summary")[0]["uncounted"]


def test_fsdp_over_nccl(train, records, tmp_path):
    dist.init_process_group("nccl", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        assert_counted(train(fully_shard(block())))
    finally:
        dist.destroy_process_group()
    assert_booked_to_modules(records)
