"""The estimate of a drawn config equals the count of the running job."""

import json
import random

import pytest
from training import write_config


def draw_config(draw, tensor, pipeline, expert):
    kv_heads = tensor * draw.randint(1, 2)
    heads, width = kv_heads * draw.randint(1, 3), draw.randint(2, 9)
    every = draw.randint(1, 3)
    experts = expert * draw.randint(1, 3)
    return {
        "model": {
            "d_model": heads * width,
            "n_layers": every * (2 if expert > 1 or pipeline > 1 else draw.randint(1, 2)),
            "n_heads_q": heads,
            "n_heads_kv": kv_heads,
            "d_head": width,
            "d_head_rope": draw.randint(1, 6),
            "d_kv_compressed": draw.randint(1, 12),
            "d_q_compressed": draw.randint(1, 12),
            "d_ffn": tensor * draw.randint(1, 20),
            "vocab_size": draw.randint(2, 400),
        },
        "attention": {"global_layer_freq": every, "local_window": draw.randint(1, 30)},
        "moe": {
            "enabled": expert > 1 or draw.random() < 0.7,
            "n_experts": experts,
            "n_active": draw.randint(1, experts),
            "n_shared": draw.randint(0, 2),
            "moe_layer_freq": draw.randint(2 if expert > 1 else 1, 3),
        },
        "skip_gate": {"enabled": draw.random() < 0.7, "hidden_dim": draw.randint(1, 8), "threshold": draw.random()},
        "multi_token_head": {"enabled": draw.random() < 0.7, "n_predict": draw.randint(1, 3)},
    }


# Seeds below 10 run on one rank, and the others in a drawn layout.
@pytest.mark.parametrize("seed", range(16))
def test_estimate_equals_live_count(run, train, tmp_path, seed):
    draw = random.Random(seed)
    data, tensor, pipeline, expert = [1, 1, 1, 1] if seed < 10 else draw.sample([1, 1, 2, 2], 4)
    config = write_config(tmp_path, **draw_config(draw, tensor, pipeline, expert))
    sizes = f"--seq-len {draw.randint(1, 40)} --batch {draw.randint(4, 7)}"
    switches = " ".join(switch for switch in ["--fsdp", "--checkpoint"] if draw.random() < 0.5)

    estimate = json.loads(run("apex-hooks", "estimate", config, *sizes.split(), "--json").stdout)
    job = train(
        f"--steps 1 --config {config} {sizes} --tp {tensor} --pp {pipeline} --ep {expert} {switches}",
        ranks=None if seed < 10 else data * tensor * pipeline * expert,
    )

    for count in ["total", "active", "idle"]:
        assert job.counts[count] == estimate["parameters"][count]
    flops = job.first_step["flops"]
    assert flops["forward"] == estimate["forward"]["linear"] + estimate["forward"]["attention"]
    assert flops["model"] == estimate["training"]["model"]
    assert flops["masked"] == estimate["training"]["masked"]
    assert job.complaints == []
