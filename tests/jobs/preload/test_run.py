"""`apex-hooks run` on a job that was never edited: exact where it can be, null where not, and no harm done."""

import os
import re
import signal
from pathlib import Path

import pytest

STEPS = 6
PARAMETERS = (16 * 32 + 32) + (32 * 4 + 4)
FIRST, SECOND = 2 * 8 * 16 * 32, 2 * 8 * 32 * 4
FLOPS = 2 * FIRST + 3 * SECOND  # of one rank's step: the input needs no gradient
RUN = ["apex-hooks", "run", "--apex-log", "run.jsonl", "--apex-peak-tflops", "1"]


@pytest.fixture
def watch(run):
    def watch(job, *flags, ranks=None, status=0):
        result = run(*RUN, *flags, "--", "unedited_job", *job.split(), ranks=ranks)
        assert result.returncode == status, result.stderr
        return result

    return watch


def flops(records, log="run.jsonl"):
    return [step["flops"]["model"] for step in records("step", log)]


def weights(result):
    found = sorted(re.findall(r"rank \d+ weights \S+", result.stderr))
    assert found
    return found


@pytest.mark.parametrize("optimizer", ["adagrad", "adam", "adamw", "lbfgs", "rmsprop", "sgd"])
def test_every_optimizer_gives_whole_steps_from_the_first(watch, records, optimizer):
    watch(optimizer)
    dots = [(count - FLOPS) / (2 * PARAMETERS) for count in flops(records)]
    if optimizer == "lbfgs":  # it takes one dot product in its first step, and then as many as its history needs
        assert dots[0] == 1 and all(count in range(1, 4 + 2 * STEPS) for count in dots)
    else:
        assert dots == [0] * STEPS
    assert [record["total"] for record in records("parameters")] == [PARAMETERS]
    assert records("summary")[0]["steps"] == STEPS


@pytest.mark.parametrize("habits", ["mpi", "late_mpi", "mpi serialized thread"])
def test_replicas_give_the_whole_jobs_figures(watch, records, habits):
    watch(f"adam reduce {habits}", ranks=3)
    (start,), (parameters,), (summary,) = records("run"), records("parameters"), records("summary")
    assert (start["ranks"], start["layout"]) == (3, None)
    assert (parameters["total"], parameters["active"], parameters["modules"]) == (PARAMETERS, None, {})
    assert flops(records) == [3 * FLOPS] * STEPS
    for step in records("step"):
        assert (step["tokens"], step["loss"]) == (None, None)
        assert step["mfu"] == pytest.approx(FLOPS / step["seconds"] / 1e12)
        assert (step["mpi"]["calls"], step["mpi"]["bytes"]) == (3 * 4, 3 * 4 * PARAMETERS)
        assert step["mpi"]["seconds"] > 0
    assert (summary["flops"]["model"], summary["modules"]) == (3 * STEPS * FLOPS, [])


def test_training_is_bit_identical_and_ranks_share_the_cores(run, records):
    job = ["unedited_job", "adamw", "mpi", "reduce"]
    launch = ["mpirun", "--bind-to", "none", "-np", 3, "taskset", "-c", min(os.sched_getaffinity(0))]
    assert weights(run(*launch, *RUN[:4], *job)) == weights(run(*launch, *job))
    peak, summary = records("run")[0]["peak"], records("summary")[0]
    assert peak["devices"] == pytest.approx(1)
    assert summary["mfu"] == pytest.approx(3 * STEPS * FLOPS / summary["seconds"] / peak["flops_per_second"]["fp32"])


@pytest.mark.parametrize("optimizer", ["sgd", "still"])  # with no learning rate, only the gradients differ
def test_ranks_that_differ_and_take_turns_have_no_count_and_no_mfu(watch, records, run, optimizer):
    watch(f"{optimizer} mpi in_turn", ranks=3)
    (parameters,) = records("parameters")
    assert (parameters["total"], parameters["most"]["elements"]) == (None, PARAMETERS)
    assert flops(records) == [3 * FLOPS] * STEPS
    for record in records("step") + records("summary"):
        assert (record["mfu"], record["flops"]["duplicate"]) == (None, None)
        assert record["hfu"] == pytest.approx(record["flops"]["model"] / 3 / record["seconds"] / 1e12)
    report = run("apex-hooks", "report", "run.jsonl", "--html", "run.html")
    assert report.returncode == 0 and "MFU unknown" in report.stdout and "nan" not in report.stdout


@pytest.mark.parametrize("idle", [0, 1])
def test_a_rank_that_never_steps_is_left_out(watch, records, idle):
    watch(f"sgd mpi idle{idle}", ranks=2)
    assert [(step["ranks"], step["flops"]["model"]) for step in records("step")] == [(1, FLOPS)] * STEPS
    assert records("parameters")[0]["total"] is None
    (summary,) = records("summary")
    assert summary["mfu"] == pytest.approx(STEPS * FLOPS / summary["seconds"] / 1e12)
    assert any("no optimizer step came from 1 rank" in note for note in summary["notes"])


def test_without_mpi_each_rank_has_its_own_log(watch, records, tmp_path):
    watch("sgd", ranks=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.rank0.jsonl", "run.rank1.jsonl"]
    assert flops(records, "run.rank1.jsonl") == [FLOPS] * STEPS


def test_a_rank_that_is_not_watched_does_not_stop_the_job(run, records):
    job = ["unedited_job", "sgd", "mpi", "reduce"]
    result = run("mpirun", "-np", 1, *RUN, "--apex-timeout", 0.5, *job, ":", "-np", 1, *job)
    assert result.returncode == 0 and len(weights(result)) == 2
    assert flops(records, "run.rank0.jsonl") == [FLOPS] * STEPS


def test_a_later_optimizer_adds_weights_and_no_steps(watch, records):
    watch("sgd second")
    other = 2 * (2 * 8 * 5 * 3)
    assert flops(records) == [FLOPS] * 2 + [FLOPS + other] * (STEPS - 2)
    assert [record["total"] for record in records("parameters")] == [PARAMETERS, PARAMETERS + 5 * 3 + 3]


def test_a_new_optimizer_for_the_same_weights_goes_on_closing_steps(watch, records):
    watch("sgd rebuild")
    assert flops(records) == [FLOPS] * STEPS
    assert len(records("parameters")) == 1


def test_a_first_step_that_began_unseen_has_no_record(watch, records):
    assert "first step has no record" in watch("sgd late_optimizer").stderr
    assert [step["step"] for step in records("step")] == [2, 3, 4, 5, 6]
    (summary,) = records("summary")
    assert (summary["steps"], summary["flops"]["model"]) == (STEPS - 1, (STEPS - 1) * FLOPS)


def test_exit_gives_its_status_and_a_summary(watch, records):
    watch("sgd exit", status=7)
    assert records("summary")[0]["flops"]["model"] == STEPS * FLOPS


def test_a_signal_is_the_jobs_own(watch):
    watch("sgd terminate", status=-signal.SIGTERM)


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_fault_of_the_hooks_leaves_the_job_running(watch, ranks):
    result = watch("sgd" + " mpi reduce" * bool(ranks), "--apex-tensorboard", "/dev/null/events", ranks=ranks)
    assert "the job goes on unwatched" in result.stderr and "saw no step" not in result.stderr
    assert len(weights(result)) == (ranks or 1)


def test_a_job_without_mpi_keeps_its_signal_handlers(run):
    watched = run(*RUN, "bare_job")
    assert "saw no step" in watched.stderr
    assert re.findall("SigCgt.*", watched.stdout) == [re.search("SigCgt.*", run("bare_job").stdout)[0]]


def test_a_hang_is_reported(watch, records):
    watch("sgd hang", "--apex-hang-timeout", 1)
    assert ("hang", 4) in [(event["kind"], event["step"]) for event in records("event")]


@pytest.mark.parametrize("ranks", [None, 2])
def test_it_says_once_that_it_saw_no_step(watch, ranks):
    assert watch("sgd idle0 idle1" + " mpi" * bool(ranks), ranks=ranks).stderr.count("saw no step") == 1


def test_wrappers_and_children_are_unharmed(run, records, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    result = run(*RUN, "--", "sh", "-c", "cd elsewhere; cat /proc/self/maps; unedited_job sgd children; exit 9")
    assert result.returncode == 9
    assert result.stderr.count("does not link LibTorch") == 1
    assert not re.search(r"libtorch|libmpi|libstdc\+\+", result.stdout)
    assert re.search(r"^child [^:]*scout\.so$", result.stdout, re.MULTILINE)
    assert flops(records) == [FLOPS] * STEPS
    assert len(records("summary")) == 1


def test_another_release_of_libtorch_is_named_and_left_alone(run, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "share/cmake/Torch").mkdir(parents=True)
    (tmp_path / "share/cmake/Torch/TorchConfigVersion.cmake").write_text('set(PACKAGE_VERSION "1.13.1")\n')
    harmless = re.search(r"/\S*/libm\.so\S*", Path("/proc/self/maps").read_text())[0]
    (tmp_path / "lib/libtorch_cpu.so").write_bytes(Path(harmless).read_bytes())
    result = run(*RUN, "--", "sh", "-c", f"LD_PRELOAD={tmp_path}/lib/libtorch_cpu.so:$LD_PRELOAD sh -c 'exit 5'")
    assert result.returncode == 5
    assert "runs unwatched: it uses LibTorch 1.13.1" in result.stderr


def test_a_job_that_links_the_hooks_is_counted_once_by_its_own(run, records):
    assert run(*RUN, "--", "quickstart").returncode == 0
    (start,), (summary,) = records("run"), records("summary")
    assert start["layout"] == {"data": 1}
    assert len(records("step")) == summary["steps"]


@pytest.mark.parametrize(
    "words, status, message",
    [
        ([], 2, "no program was given"),
        (["--apex-lgo", "x", "--", "true"], 2, "--apex-lgo"),
        (["--apex-every", "0", "--", "true"], 2, "wrong value for --apex-every"),
        (["--apex-log", "missing/run.jsonl", "--", "true"], 1, "cannot write missing/run.jsonl"),
        (["--", "./missing"], 127, "cannot run ./missing"),
    ],
)
def test_a_wrong_call_names_its_cause(run, words, status, message):
    result = run("apex-hooks", "run", *words)
    assert result.returncode == status and message in result.stderr


def test_the_jobs_own_flags_are_left_to_it(run):
    assert "Examples:" in run("apex-hooks", "run", "--help").stdout
    assert run("apex-hooks", "run", "--apex-quiet", "echo", "--apex-log", "--", "-h").stdout == "--apex-log -- -h\n"
