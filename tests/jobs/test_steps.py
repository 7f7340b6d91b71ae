"""A running job: its records are whole, and events name the right rank."""

import os
import re
from pathlib import Path

import pytest
from stepping import FAULT_STEP, assert_whole, events, losses


def test_without_the_flag_nothing_is_written(job, tmp_path):
    assert job("plain", "none", hooks=False, ranks=None).stdout == ""
    assert list(tmp_path.iterdir()) == []


def test_l1_metrics_merge_by_name_and_mpi_is_timed(job, records):
    job("plain", "none")
    step = records("step")[-1]
    assert step["metrics"] == {"accuracy": 0.5, "lr": 0.1}
    assert (step["mpi"]["calls"], step["mpi"]["bytes"]) == (3 * 2, 3 * 4 * (16 * 16 + 16))
    assert step["time"]["waiting"] == pytest.approx(step["mpi"]["seconds"], rel=1e-3)


def test_a_job_without_mpi_of_its_own_can_just_exit(job, records):
    assert len(losses(job("no_mpi_of_its_own", "all"))) == 3
    assert_whole(records)


def test_a_job_can_be_a_part_of_the_world(job, records):
    assert len(losses(job("subset", 0))) == 2
    assert_whole(records, ranks=2)


def test_unrelated_ranks_each_have_a_log(job, records):
    assert len(losses(job("self", "all", "--apex-group", "self", ranks=2))) == 2
    for rank in range(2):
        assert_whole(records, ranks=1, log=f"run.rank{rank}.jsonl")


def test_serialized_mpi_is_left_alone(job, records, plain_losses):
    result = job("serialized", "all")
    assert losses(result) == plain_losses()
    assert result.stderr.count("init_mpi") == 1
    assert_whole(records, ranks=1)
    assert {step["ranks"] for step in records("step")} == {1}


def test_a_slow_rank_is_a_straggler_and_a_slowdown(job, records):
    job("slow", 2, step_ms=5)
    for kind in ("straggler", "slowdown"):
        (event,) = events(records, kind)
        assert event["rank"] == 2 and event["host"] and FAULT_STEP < event["step"] <= FAULT_STEP + 50


def test_the_first_nan_loss_is_placed(job, records):
    job("nan_loss", 1)
    assert [(event["rank"], event["step"]) for event in events(records, "nonfinite")] == [(1, FAULT_STEP)]
    assert records("step")[-1]["loss"] is None


def test_a_rank_that_dies_of_a_nan_says_so_itself(job):
    assert f"nonfinite at step {FAULT_STEP}" in job("dies_of_nan", 1).stderr


@pytest.mark.parametrize("rank", [0, 2])
def test_drift_is_named_within_one_rotation(job, records, rank):
    job("drift", rank)
    (event,) = events(records, "divergence")
    assert event["rank"] == rank and "bias" in event["message"]
    assert FAULT_STEP <= event["step"] < FAULT_STEP + records("parameters")[0]["rotation_steps"]


def test_in_a_hang_the_odd_rank_stands_out_and_nothing_is_killed(job, records, plain_losses):
    result = job("hang", 1, "--apex-hang-timeout", 1.5)
    assert losses(result) == plain_losses()
    for rank, place in enumerate(["inside MPI_Allreduce", "not in any MPI call", "inside MPI_Allreduce"]):
        assert re.search(f"rank {rank} is in step {FAULT_STEP}, computing, last in weight, {place}", result.stderr)
    assert [event["rank"] for event in events(records, "hang") if "not in any" in event["message"]] == [1]


def seconds_taken_by_others():
    """Of CPU time, by programs that this test did not start and by the hypervisor."""
    user, nice, system, _, _, _, _, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + stolen) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def test_a_healthy_crowded_job_raises_no_event(job, records):
    before = seconds_taken_by_others()
    assert len(losses(job("plain", "none", ranks=8, steps=2000))) == 8
    assert_whole(records, ranks=8, steps=2000)
    if records("event") and seconds_taken_by_others() - before > 0.25:
        assert {event["kind"] for event in records("event")} <= {"slowdown", "straggler"}
        pytest.skip("other programs took the cores, so the job really did slow down")
    assert records("event") == []
