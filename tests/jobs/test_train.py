"""train as a data-parallel job."""

import math

import pytest
from training import CONFIGS, FFN, FORWARD, MASKED, PER_PAIR, TOKENS, WEIGHTS


def test_eight_ranks_log_every_step(train):
    job = train("--steps 20", ranks=8)
    job.assert_counts_of_tiny_model()
    assert (FORWARD, 3 * FORWARD, MASKED) == (1_477_935_104, 4_433_805_312, 154_828_800)
    assert job.one("run")["layout"] == {"data": 8}
    assert job.complaints == []

    steps = job.all("step")
    assert [step["step"] for step in steps] == list(range(1, 21))
    assert all(0 < step["mfu"] < 1 and step["hfu"] == step["mfu"] for step in steps)
    assert steps[0]["loss"] == pytest.approx(math.log(1000), abs=0.1)
    assert steps[-1]["loss"] < steps[0]["loss"] - 2
    assert steps[0]["samples"] == 16
    assert steps[0]["metrics"]["lr"] == pytest.approx(0.002 / 10)
    assert steps[0]["time"]["phases"]["data"] > 0

    summary = job.one("summary")
    assert summary["time"]["waiting"] > 0
    assert summary["mpi"]["bytes"] >= 20 * 8 * 4 * 844_038
    assert sum(expert["tokens"] for expert in summary["experts"]) == 20 * 3 * 2 * TOKENS


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (1, f"--config {CONFIGS / 'tiny.yaml'}"),
        (2, ""),
        (8, "--accumulate 2"),
        (3, "--accumulate 2"),  # 16 sequences as 3 + 3, 3 + 2 and 3 + 2
    ],
)
def test_how_the_batch_is_cut_changes_nothing(train, ranks, flags):
    job = train(f"--steps 3 {flags}", ranks)
    job.assert_counts_of_tiny_model()
    job.assert_trains_like(train("--steps 3", hooks=False), within=1e-5)
    assert job.complaints == []


def test_checkpointing_adds_to_hfu_alone(train):
    job = train("--steps 3 --checkpoint")
    job.assert_counts_of_tiny_model()
    job.assert_trains_like(train("--steps 3", hooks=False), within=1e-5)
    heads = 2 * TOKENS * 5 * 64 * 1000
    assert job.first_step["flops"]["recompute"] == FORWARD - heads
    assert job.first_step["hfu"] > job.first_step["mfu"]


@pytest.mark.parametrize(("ranks", "flags"), [(None, ""), (4, "--tp 2 --fsdp --checkpoint")])
def test_the_hooks_change_no_bit_of_the_loss(train, tmp_path, ranks, flags):
    plain = train(f"--steps 5 {flags}", ranks, hooks=False)
    assert [file.name for file in tmp_path.iterdir()] == ["losses.txt"]
    hooked = train(f"--steps 5 {flags}", ranks)
    assert len(plain.losses) == 5
    assert hooked.losses == plain.losses
    last_line = f"train: loss {plain.losses[0]} at step 1, {plain.losses[4]} at step 5\n"
    assert last_line in plain.stdout
    assert last_line in hooked.stdout


def test_a_sequence_longer_than_the_window(train):
    job = train("--steps 1 --batch 1 --seq-len 256")
    latent_pair = 2 * 4 * (24 + 16)
    attention = latent_pair * (256 * 257 // 2) + (PER_PAIR - latent_pair) * (64 * 65 // 2 + (256 - 64) * 64)
    assert job.first_step["flops"]["forward"] == 2 * WEIGHTS * 256 + attention
    assert job.first_step["flops"]["masked"] == 3 * (PER_PAIR * 256 * 256 - attention)


def test_the_window_includes_the_token_itself(train, tmp_path):
    def first_loss(window):
        text = (CONFIGS / "tiny.yaml").read_text().replace("local_window: 64", f"local_window: {window}")
        (tmp_path / "model.yaml").write_text(text)
        return float(train("--steps 1 --seq-len 3 --config model.yaml", hooks=False).losses[0])

    whole = first_loss(64)
    assert first_loss(3) == whole
    assert first_loss(2) != pytest.approx(whole, abs=1e-5)


def test_tokens_below_the_threshold_skip_the_ffn(train, tmp_path):
    text = (CONFIGS / "tiny.yaml").read_text().replace("hidden_dim: 16", "hidden_dim: 16, threshold: 1")
    (tmp_path / "model.yaml").write_text(text)
    job = train("--steps 1 --config model.yaml")
    assert job.first_step["flops"]["forward"] == FORWARD - 2 * TOKENS * (3 * FFN + 3 * (64 * 4 + 3 * FFN))


def test_the_seed_and_the_data_decide_the_loss(train, tmp_path):
    (tmp_path / "short.txt").write_text("ab")  # shorter than a sequence
    flags = ["", "--seed 2", "--data short.txt"]
    assert len({train(f"--steps 1 {flag}", hooks=False).losses[0] for flag in flags}) == 3
