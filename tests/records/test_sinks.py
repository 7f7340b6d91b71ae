"""TensorBoard and Prometheus, read by their own tools."""

import json
import os
import shutil
import sys

import pytest

READ_EVENTS = """
import json
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator("tb").Reload()
tags = events.Tags()["scalars"]
print(json.dumps({tag: [[e.step, e.wall_time, e.value] for e in events.Scalars(tag)] for tag in tags}))
"""


@pytest.fixture
def scalars(run):
    # conda-forge's tensorboard may need another protobuf than LibTorch does, and so an environment of its own.
    python = os.environ.get("APEX_HOOKS_TEST_TENSORBOARD_PYTHON", sys.executable)
    if run(python, "-c", "import tensorboard").returncode != 0:
        pytest.skip("no tensorboard: set APEX_HOOKS_TEST_TENSORBOARD_PYTHON to a Python that has it")
    return lambda: json.loads(run(python, "-c", READ_EVENTS).stdout)


def test_tensorboard_reads_every_step(run, scalars):
    run("publish_samples", 1, 200).check_returncode()
    read = scalars()
    assert read["utilisation/mfu"] == [[step, 1.8e9 + step / 2, 0.25] for step in range(1, 201)]
    assert read["throughput/tokens_per_second"][0][2] == 2048
    assert read["phases/data"][0][2] == pytest.approx(0.05)
    assert read["metrics/lr"][0][2] == pytest.approx(0.001)
    assert "metrics/caf\ufffd" in read
    assert "utilisation/hfu" not in read


def test_tensorboard_shows_a_resumed_jobs_steps_once(run, scalars):
    run("publish_samples", 1, 5).check_returncode()
    run("publish_samples", 4, 6).check_returncode()
    assert [(step, loss) for step, _, loss in scalars()["loss"]] == [(1, 1), (2, 1), (3, 1), (4, 4), (5, 4), (6, 4)]


def test_prometheus_has_the_last_step_and_the_totals(run, tmp_path):
    run("publish_samples", 11, 20).check_returncode()
    text = (tmp_path / "run.prom").read_text()
    assert set(text.splitlines()) >= {
        'apex_hooks_step{run="run"} 20',
        'apex_hooks_mfu{run="run"} 0.25',
        'apex_hooks_steps_total{run="run"} 10',
        'apex_hooks_tokens_total{run="run"} 10240',
        'apex_hooks_model_flops_total{run="run"} 44338053120',
        'apex_hooks_events_total{run="run",kind="straggler"} 1',
        r'apex_hooks_metric{run="run",name="a\"b\\c\nd} 1"} NaN',
        'apex_hooks_metric{run="run",name="caf\ufffd"} -Inf',
    }
    assert text.count("caf") == 1
    assert "hfu" not in text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.jsonl", "run.prom", "tb"]


@pytest.mark.skipif(not shutil.which("promtool"), reason="no promtool: Debian's prometheus package has it")
def test_promtool_accepts_the_file(run):
    run("publish_samples", 1, 3).check_returncode()
    checked = run("sh", "-c", "promtool check metrics < run.prom")
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_the_manual_names_every_field(run, tmp_path, source):
    run("publish_samples", 1, 1).check_returncode()
    manual = (source / "docs/log.md").read_text()
    named_by_the_job = {"layout", "versions", "phases", "metrics", "uncounted"}

    def names(value):
        if isinstance(value, list):
            return set().union(*map(names, value))
        if not isinstance(value, dict):
            return set()
        return set(value).union(*(names(inner) for name, inner in value.items() if name not in named_by_the_job))

    written = names([json.loads(line) for line in (tmp_path / "run.jsonl").read_text().splitlines()])
    assert {name for name in written if f"`{name}`" not in manual} == {"embedding", "blocks", "norm", "eval"}
