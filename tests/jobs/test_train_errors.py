"""A job that cannot run stops before step 1, on every rank, with one message."""

import pytest
from training import CONFIGS


def assert_stopped(done, *causes):
    assert done.returncode != 0
    assert "loss" not in done.stdout
    for cause in causes:
        assert (done.stdout + done.stderr).count(cause) == 1, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--step 3", "unrecognised option '--step'"),
        ("--apex-hooks --apex-logs x", "--apex-logs"),
        ("model.yaml", "unrecognised option 'model.yaml'"),
        ("--steps many", "('many') for option '--steps'"),
        ("--batch 0", "--batch must be from 1"),
        ("--lr nan", "--lr must be a finite number"),
        ("--device tpu", "--device is cpu or cuda, not 'tpu'"),
        ("--seq-len 257", "max_seq_len, 256"),
        ("--batch 3 --accumulate 2", "--batch 3 is too few sequences for 2 data parallel x --ep 1 x --accumulate 2"),
        ("--config absent.yaml", "absent.yaml"),
        ("--data absent.txt", "absent.txt: No such file"),
        ("--data empty.txt", "empty.txt is empty"),
        ("--losses absent/losses.txt", "absent/losses.txt"),
        ("--apex-hooks --apex-log empty.txt/run.jsonl", "empty.txt/run.jsonl"),
    ],
)
def test_bad_input(run, tmp_path, flags, cause):
    (tmp_path / "empty.txt").touch()
    assert_stopped(run("train", *flags.split(), ranks=2), cause)


def test_a_layout_that_does_not_fit_shows_each_factor(run):
    done = run("train", "--tp", 4, "--pp", 4, "--ep", 3)
    assert done.returncode == 2
    assert done.stderr.endswith(
        "train: the layout does not fit\n"
        "  --tp 4 x --pp 4 x --ep 3 does not divide the number of ranks, 1\n"
        "  --tp 4 does not divide n_heads_kv 2\n"
        "  --pp 4 does not divide n_layers 6\n"
        "  --ep 3 does not divide n_experts 4\n"
    )


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        ("--config absent.yaml", ["absent.yaml", "where: rank 2 on "]),
        ("--data absent.txt", ["absent.txt", "where: rank 2 on "]),
        ("--device cuda", ["only some ranks were given --device cuda"]),
        ("--steps 7", ["--steps"]),
    ],
)
def test_one_rank_started_differently(run, flags, causes):
    job = ["train", "--apex-hooks"]
    assert_stopped(run(*job, ":", "-np", 1, *job, *flags.split(), ranks=2), *causes)


def test_a_model_that_differs_from_the_hooks_config(run, tmp_path):
    (tmp_path / "other.yaml").write_text((CONFIGS / "tiny.yaml").read_text().replace("1000", "2000"))
    assert_stopped(run("train", "--apex-hooks", "--apex-model-config", "other.yaml", ranks=2), "844,038")


def test_help_is_shown_once_with_the_hooks_flags(run):
    done = run("train", "--help", ranks=2)
    assert done.returncode == 0
    assert done.stdout.count("--micro-batches") == 1
    assert "--apex-log" in done.stdout
