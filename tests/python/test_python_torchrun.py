"""Four processes under torchrun log what one process does, however the model is spread over them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import sharded_job as job
from sharded_job import BATCH, HIDDEN, LAYERS, SEQ, STEPS, VOCAB, WIDTH

PARAMETERS = VOCAB * WIDTH + LAYERS * (4 * WIDTH**2 + 2 * WIDTH * HIDDEN + 3 * WIDTH + HIDDEN)
HEAD_FORWARD = 2 * BATCH * SEQ * WIDTH * VOCAB
BLOCKS_FORWARD = LAYERS * BATCH * (2 * SEQ * (4 * WIDTH**2 + 2 * WIDTH * HIDDEN) + 4 * WIDTH * SEQ * (SEQ + 1) // 2)

# With its layout, and how many more times its replicated head is run.
LAYOUTS = {
    "ddp": ({"data": 4}, 0),
    "fsdp": ({"data": 4}, 0),
    "fsdp_bf16_checkpointed": ({"data": 4}, 0),
    "hsdp": ({"data": 2, "shard": 2}, 0),
    "tp": ({"tensor": 4}, 3),
    "fsdp_tp": ({"data": 2, "tensor": 2}, 1),
    "ddp_tp": ({"data": 2, "tensor": 2}, 1),
}


def torchrun(folder, ranks, *cases):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    command = ["timeout", "400", *launcher, job.__file__, *cases]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    others = ["partial_loss", "context_parallel", "subgroup", "late_rank", "planted_faults", "unfinished"]
    result = torchrun(folder, 4, *LAYOUTS, *others)
    assert result.returncode == 0, result.stderr
    assert "TCPStore" not in result.stderr
    job.train(folder / "one", job.Net())
    return folder


@pytest.fixture
def logged(folder):
    def logged(case, kind):
        records = map(json.loads, (folder / f"{case}.jsonl").read_text().splitlines())
        return [record for record in records if record["type"] == kind]

    return logged


@pytest.mark.parametrize("case", ["one", *LAYOUTS])
def test_every_layout_logs_the_same_parameters_and_model_flops(logged, case):
    layout, copies_of_the_head = LAYOUTS.get(case, ({"data": 1}, 0))
    assert logged(case, "run")[0]["layout"] == layout
    assert [(it["total"], it["trainable"]) for it in logged(case, "parameters")] == [(PARAMETERS, PARAMETERS)]
    for step, alone in zip(logged(case, "step")[:STEPS], logged("one", "step")[:STEPS], strict=True):
        assert step["tokens"] == BATCH * SEQ
        assert step["loss"] == pytest.approx(alone["loss"], rel=0.02 if "bf16" in case else 1e-4)
        assert step["flops"]["forward"] == BLOCKS_FORWARD + HEAD_FORWARD
        assert step["flops"]["model"] == 3 * (BLOCKS_FORWARD + HEAD_FORWARD)
        assert step["flops"]["masked"] == alone["flops"]["masked"]
        assert step["flops"]["duplicate"] == 3 * HEAD_FORWARD * copies_of_the_head
        assert (step["flops"]["recompute"] > 0) == ("checkpointed" in case)


@pytest.mark.parametrize("case", LAYOUTS)
def test_a_sound_job_raises_no_alarm(logged, case):
    assert [check for check in logged(case, "check") if check["status"] != "pass"] == []
    assert [event for event in logged(case, "event") if event["kind"] in ("rebind", "divergence")] == []
    assert logged(case, "summary")[0]["steps"] == STEPS + job.IDLE_STEPS


@pytest.mark.parametrize("case", LAYOUTS)
def test_work_is_booked_under_the_names_of_the_unwrapped_model(logged, case):
    assert logged(case, "summary")[0]["modules"] == logged("one", "summary")[0]["modules"]


def test_a_partial_loss_is_completed_without_a_collective(logged):
    assert [step["loss"] for step in logged("partial_loss", "step")] == [1 + 2 + 3 + 4, 2.5, None]


@pytest.mark.parametrize("shards", ["flattened", "both", "dp", "cp"])
def test_a_sample_that_is_cut_along_the_context_counts_once(logged, shards):
    case = f"context_{shards}"
    assert logged(case, "run")[0]["layout"] == {"data": 2, "context": 2}
    assert logged(case, "parameters")[0]["total"] == PARAMETERS
    assert [(step["samples"], step["tokens"]) for step in logged(case, "step")] == [(2, 2 * SEQ)]


def test_only_some_ranks_train(logged):
    assert logged("subgroup", "run")[0]["ranks"] == 2
    assert [step["tokens"] for step in logged("subgroup", "step")] == [1 + 3]


def test_steps_do_not_wait_for_a_late_rank(logged):
    assert [step["tokens"] for step in logged("late_rank", "step")] == [4] * 300


def test_a_drifting_replica_is_named(logged):
    assert [event["rank"] for event in logged("drift", "event") if event["kind"] == "divergence"] == [3]


@pytest.mark.parametrize(
    ("case", "ranks", "text"),
    [
        ("unlike", [0, 1, 2, 3], "rank 3"),
        ("absent2", [0, 1, 3], "rank 2 did not attach"),
        ("absent0", [1, 2, 3], "rank 0 did not attach"),
    ],
)
def test_ranks_raise_the_same_error(folder, case, ranks, text):
    (message,) = {Path(folder, f"{case}.{rank}.txt").read_text() for rank in ranks}
    assert text in message


def test_a_job_may_destroy_its_process_group_and_never_finish(logged):
    assert [(summary["steps"], summary["tokens"]) for summary in logged("unfinished", "summary")] == [(2, 8)]


def test_a_stuck_rank_is_named_and_the_job_ends(tmp_path):
    result = torchrun(tmp_path, 2, "stuck")
    assert result.returncode == 1
    assert "rank 1 did not answer" in result.stdout + result.stderr
