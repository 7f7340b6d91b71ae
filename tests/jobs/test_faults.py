"""Whatever goes wrong, the losses are those of the job without the hooks, and each finished line of the log parses."""

import json
import shutil
from collections import Counter

import pytest
from stepping import FAULT_STEP, FLOPS, STEPS, assert_whole, events, losses


def finished_lines(log):
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]]


def step_numbers(log):
    return [record["step"] for record in finished_lines(log) if record["type"] == "step"]


@pytest.mark.parametrize("habit", ["finalize_first", "init_mpi", "fork", "locale"])
def test_the_log_is_whole_and_the_losses_are_unchanged(job, records, plain_losses, habit):
    assert losses(job(habit, "all")) == plain_losses()
    assert_whole(records)


@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        ("callback_throws", "callback 1 failed: no server"),
        ("callback_blocks", "callback 1 has taken no record"),
        ("stdout_closed", "the console failed: stdout: Broken pipe"),
        ("stdout_blocks", "the console has taken no record"),
    ],
)
def test_a_broken_sink_costs_one_event(job, records, plain_losses, fault, warning):
    assert losses(job(fault, 0, "--apex-timeout", 8)) == plain_losses()
    assert_whole(records)
    (event,) = events(records, "sink")
    assert warning in event["message"]


def test_a_log_that_blocks_holds_up_neither_the_job_nor_the_console(job, records, plain_losses):
    result = job("log_blocks", 0, "--apex-timeout", 8)
    assert losses(result) == plain_losses()
    assert result.stderr.count("the log has taken no record") == 1
    assert "apex-hooks summary" in result.stdout
    assert len(records("run")) == 1


def test_a_full_disk_costs_one_warning(job, tmp_path, plain_losses):
    result = job("disk_full", 0, step_ms=15)
    assert losses(result) == plain_losses()
    assert result.stderr.count("File too large") == 1
    logged = step_numbers(tmp_path / "run.jsonl")
    assert logged == list(range(1, len(logged) + 1)) and len(logged) < STEPS
    assert (tmp_path / "run.jsonl").read_text().endswith("}\n")


def test_a_removed_folder_costs_one_warning_for_each_sink(job, tmp_path, plain_losses):
    (tmp_path / "logs").mkdir()
    sinks = ["--apex-tensorboard", "logs/board", "--apex-prometheus", "logs/run.prom"]
    result = job("log_removed", 0, *sinks, log="logs/run.jsonl")
    assert losses(result) == plain_losses()
    assert [result.stderr.count(path) for path in ("logs/run.jsonl", "logs/board", "logs/run.prom")] == [1, 1, 1]


@pytest.mark.parametrize("rank", [0, 2])
def test_ranks_may_take_different_numbers_of_steps(job, records, plain_losses, rank):
    assert losses(job("fewer_steps", rank)) == plain_losses("fewer_steps", rank)
    covered = [(step.get("ranks", 3), step["tokens"]) for step in records("step")]
    assert covered == [(3, 24)] * FAULT_STEP + [(2, 16)] * (STEPS - FAULT_STEP)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_ten_thousand_steps_behind(job, records, plain_losses, rank):
    size = {"ranks": 2, "steps": 10_000}
    assert losses(job("behind", rank, **size)) == plain_losses("behind", 0, **size)
    assert_whole(records, **size)


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("fault", ["throw", "exit", "sigterm", "sigkill"])
def test_a_rank_that_dies_hangs_nothing_and_loses_under_a_second(job, tmp_path, fault, rank):
    assert job(fault, rank, ranks=2, step_ms=50).returncode != 0
    assert FAULT_STEP - 1000 // 50 <= step_numbers(tmp_path / "run.jsonl")[-1] < FAULT_STEP


@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_job_of_long_steps_loses_the_two_in_flight(job, tmp_path, rank):
    assert job("sigkill", rank, ranks=2, step_ms=1000, fault_step=4).returncode != 0
    assert step_numbers(tmp_path / "run.jsonl") in ([1, 2], [1, 2, 3])


@pytest.mark.parametrize("fault", ["throw", "exit"])
def test_a_process_that_leaves_mid_step_loses_no_finished_step(job, records, fault):
    assert job(fault, 0, ranks=None).returncode == 3
    assert_whole(records, ranks=1, steps=FAULT_STEP - 1)


def test_two_attaches_in_turn(job, records, plain_losses):
    assert losses(job("in_turn", "all")) == plain_losses()
    assert [summary["steps"] for summary in records("summary")] == [FAULT_STEP - 1, STEPS - FAULT_STEP + 1]
    assert [step["flops"]["model"] for step in records("step")] == [3 * FLOPS] * STEPS


def test_two_attaches_at_once_each_see_all_the_work(job, records, plain_losses):
    assert losses(job("at_once", "all")) == plain_losses()
    totals = sorted((summary["steps"], summary["flops"]["model"]) for summary in records("summary"))
    assert totals == [(1, STEPS * 3 * FLOPS), (STEPS, STEPS * 3 * FLOPS)]


def test_the_first_attach_may_come_while_another_thread_runs_operators(job, records, plain_losses):
    assert losses(job("late", "all", ranks=2, step_ms=2)) == plain_losses(ranks=2)
    products = [(step["flops"]["model"] - 2 * FLOPS) / (2 * 2 * 3 * 4) for step in records("step")]
    assert len(products) == STEPS - FAULT_STEP + 1
    assert all(count >= 0 and count.is_integer() for count in products) and sum(products) > 0
    assert None not in [record["mfu"] for record in records("step") + records("summary")]


def test_options_mean_the_same_under_a_decimal_comma(job, records):
    job("locale", "all", "--apex-peak-tflops", 0.125, ranks=None)
    assert records("run")[0]["peak"]["flops_per_second"]["fp32"] == 0.125e12


def test_a_german_locale_changes_no_number(run, job, records, plain_losses, tmp_path):
    if not shutil.which("localedef") or run("localedef", "-i", "de_DE", "-f", "UTF-8", "./comma").returncode != 0:
        pytest.skip("the sources of the locales are not installed")
    flags = ["--apex-peak-tflops", 0.125, "--apex-prometheus", "run.prom"]
    assert losses(job("named_locale", "all", *flags, locpath=tmp_path, lc_all="comma")) == plain_losses()
    assert_whole(records)
    assert records("run")[0]["peak"]["flops_per_second"]["fp32"] == 0.125e12
    assert 'apex_hooks_metric{run="run",name="lr"} 0.1\n' in (tmp_path / "run.prom").read_text()


@pytest.mark.parametrize(("flags", "logs"), [("--apex-log run.jsonl", 1), ("", 2)])
def test_two_jobs_started_together_keep_their_records_apart(run, tmp_path, plain_losses, flags, logs):
    command = f"steps_job self none --apex-hooks {flags}"
    result = run("sh", "-c", f"{command} & {command}; wait", env={"STEPS": "3000"})
    assert losses(result) == 2 * plain_losses("self", ranks=None, steps=3000)
    files = list(tmp_path.glob("*.jsonl"))
    steps = Counter(record["run_id"] for log in files for record in finished_lines(log) if record["type"] == "step")
    assert (len(files), list(steps.values())) == (logs, [3000, 3000])
