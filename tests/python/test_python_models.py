"""Counts on models that this project did not write, against PyTorch's own. docs/accuracy.md has the arithmetic."""

import apex_hooks
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

pytest.importorskip("transformers")
from models import BATCH, HIDDEN, LAYERS, MODELS, SEQ, TARGET_SEQ, WIDTH  # noqa: E402


def attention(*pairs):
    return 3 * LAYERS * BATCH * 4 * WIDTH * sum(pairs)


def above_diagonal(length):
    return length * (length - 1) // 2


# The whole attention squares, and what is_causal removes of them.
SQUARES = {
    "gpt2": (attention(SEQ**2), attention(above_diagonal(SEQ))),
    "bert": (attention(SEQ**2), 0),
    "vit": (attention(17**2), 0),
    "whisper": (attention(SEQ**2, TARGET_SEQ**2, TARGET_SEQ * SEQ), attention(above_diagonal(TARGET_SEQ))),
    "mixtral": (attention(SEQ**2), attention(above_diagonal(SEQ))),
}


def count(model, inputs):
    with apex_hooks.count_flops() as flops:
        model(**inputs).loss.backward()
    assert flops.uncounted == {}
    return flops


def by_pytorch(model, inputs):
    with FlopCounterMode(display=False) as counter:
        model(**inputs).loss.backward()
    return {str(op): flops for op, flops in counter.get_flop_counts()["Global"].items()}


def eager(name):
    return MODELS[name](attn_implementation="eager", experts_implementation="eager")


@pytest.mark.parametrize("name", MODELS)
def test_parameters_and_flops_equal_pytorchs(name):
    model, inputs = eager(name)
    counts = apex_hooks.count_parameters(model)
    assert counts.total == sum(parameter.numel() for parameter in model.parameters())
    assert counts.trainable == sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    assert count(model, inputs).model == sum(by_pytorch(model, inputs).values())


@pytest.mark.parametrize("name", SQUARES)
def test_fused_attention_counts_as_the_eager_one_less_its_mask(name):
    model, inputs = MODELS[name](attn_implementation="sdpa", experts_implementation="eager")
    flops, (squares, masked) = count(model, inputs), SQUARES[name]
    assert flops.masked == masked
    assert flops.model + flops.masked == sum(by_pytorch(*eager(name)).values())
    outside_attention = sum(amount for op, amount in by_pytorch(model, inputs).items() if "attention" not in op)
    assert flops.model + flops.masked == outside_attention + squares


def test_grouped_experts_count_as_a_loop_over_them():
    model, inputs = MODELS["mixtral"](attn_implementation="eager", experts_implementation="grouped_mm")
    experts = 3 * LAYERS * BATCH * SEQ * 2 * 3 * 2 * WIDTH * HIDDEN
    outside_experts = sum(amount for op, amount in by_pytorch(model, inputs).items() if "grouped" not in op)
    assert count(model, inputs).model == outside_experts + experts == count(*eager("mixtral")).model


def test_a_grouped_convolution_has_the_backward_of_its_forward():
    layer, images = torch.nn.Conv2d(8, 8, 3, groups=4), torch.randn(1, 8, 6, 6, requires_grad=True)
    with apex_hooks.count_flops() as flops:
        layer(images).sum().backward()
    forward = 2 * (8 * 4 * 4) * (8 // 4) * 9
    assert (flops.forward, flops.backward) == (forward, 2 * forward)


def test_the_estimate_is_the_live_count():
    model, inputs = MODELS["mixtral"]()
    estimate = apex_hooks.estimate(model.config, sequences=BATCH, seq_len=SEQ)
    counts, flops = apex_hooks.count_parameters(model, experts=("*.experts.*", 2, 4)), count(model, inputs)
    assert (estimate.parameters, estimate.active) == (counts.total, counts.active)
    assert (estimate.model, estimate.masked) == (flops.model - flops.no_grad, flops.masked)  # less the rotary angles
    assert sum(cost.forward for cost in estimate.components.values()) == estimate.forward


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("name", ["gpt2", "bert", "t5"])
def test_checkpoints_and_autocast_leave_the_model_flops_as_they_are(name, reentrant):
    model, inputs = MODELS[name]()
    plain = count(model, inputs)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    with apex_hooks.count_flops() as flops:
        with torch.autocast("cpu"):
            loss = model(**inputs).loss
        loss.backward()
    assert (flops.forward, flops.backward, flops.no_grad) == (plain.forward, plain.backward, 0)
    assert flops.forward / 2 < flops.recompute < flops.forward


def test_a_mask_tensor_counts_in_full_until_it_is_declared(tmp_path, records):
    model, inputs = MODELS["gpt2"]()
    inputs["attention_mask"] = torch.ones(BATCH, SEQ).index_fill(1, torch.tensor(SEQ - 1), 0)
    with apex_hooks.attach(model, log=tmp_path / "run.jsonl", peak_tflops=1) as hooks:
        model(**inputs).loss.backward()
        hooks.step()
        with apex_hooks.AttentionMask(causal=True):
            model(**inputs).loss.backward()
        hooks.step()
    assert [step["flops"]["masked"] for step in records("step")] == [0, SQUARES["gpt2"][1]]
    assert "AttentionMask" in records("summary")[0]["notes"][0]


@pytest.mark.parametrize("name", MODELS)
def test_a_sound_model_passes_every_check(name, tmp_path, records):
    model, inputs = MODELS[name]()
    optimizer = torch.optim.SGD(model.parameters())
    with apex_hooks.attach(
        model, log=tmp_path / "run.jsonl", peak_tflops=1, optimizer=optimizer, skip="cores"
    ) as hooks:
        hooks.verify_shapes({"batch": BATCH}, lambda check: check.expect("logits", model(**inputs).logits, "batch ..."))
    assert {check["status"] for check in records("check")} == {"pass"}
