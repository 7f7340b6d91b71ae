"""Every layout trains the model that one rank trains, and the hooks count it alike."""

import pytest
from training import CONFIGS, PARAMETERS, ROUTER, SKIP_GATE, TOKENS

# The weights whose matmuls every tensor-parallel rank repeats: the latent layer's two narrow ones, routers and gates.
REPEATED = 64 * (16 + 24) + 3 * ROUTER + 6 * SKIP_GATE

one_rank = {}


@pytest.mark.parametrize(
    ("flags", "layout", "most_held"),
    [
        ("--tp 2", {"data": 4, "tensor": 2}, 0.51),
        ("--pp 2", {"data": 4, "pipeline": 2}, 0.76),
        ("--ep 4", {"data": 2, "expert": 4}, 0.74),
        ("--fsdp", {"data": 8}, 0.13),
        ("--tp 2 --pp 2 --ep 2", {"pipeline": 2, "expert": 2, "tensor": 2}, 0.33),
        ("--tp 2 --pp 2 --ep 2 --fsdp --checkpoint", {"pipeline": 2, "expert": 2, "tensor": 2}, 0.23),
        ("--tp 2 --ep 2 --fsdp --accumulate 2", {"data": 2, "expert": 2, "tensor": 2}, 0.13),
    ],
)
def test_eight_ranks_equal_one(train, flags, layout, most_held):
    if not one_rank:
        one_rank["job"] = train("--steps 10", hooks=False)
    job = train(f"--steps 10 {flags}", ranks=8)
    job.assert_counts_of_tiny_model()
    job.assert_trains_like(one_rank["job"], within=1e-4)
    assert job.one("run")["layout"] == layout
    assert job.one("parameters")["most"]["elements"] <= most_held * PARAMETERS["total"]
    passes = 4 if "--checkpoint" in flags else 3
    assert job.first_step["flops"]["duplicate"] == (passes * 2 * TOKENS * REPEATED if "tensor" in layout else 0)
    assert sum(expert["tokens"] for expert in job.one("summary")["experts"]) == 10 * 3 * 2 * TOKENS
    assert job.complaints == []


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (6, "--pp 3 --tp 2 --batch 5 --micro-batches 2"),  # a middle stage, and uneven words and micro-batches
        (3, "--fsdp --batch 4"),  # uneven and empty shards
        (4, "--ep 4 --batch 4 --seq-len 1"),  # experts without tokens
    ],
)
def test_awkward_sizes(train, tmp_path, ranks, flags):
    text = (CONFIGS / "tiny.yaml").read_text().replace("1000", "101").replace("local_window: 64", "local_window: 7")
    (tmp_path / "model.yaml").write_text(text)
    job = train(f"--steps 5 --config model.yaml {flags}", ranks)
    alone = train(f"--steps 5 --config model.yaml {flags[flags.index('--batch') :]}")
    job.assert_trains_like(alone, within=1e-4)
    assert job.counts == alone.counts
    assert job.first_step["flops"]["model"] == alone.first_step["flops"]["model"]
    assert job.complaints == []


def test_copies_of_a_weight_stay_identical(train):
    job = train("--steps 100 --batch 2 --seq-len 8 --tp 2 --pp 2 --ep 2 --lr 0.01", ranks=8)
    assert job.one("parameters")["rotation_steps"] < 90  # so every byte was compared after some training
    assert job.complaints == []
