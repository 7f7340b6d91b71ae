"""`apex-hooks run` on a job that trains on a GPU."""

import pytest
from test_run import FLOPS, PARAMETERS, STEPS, flops


def test_the_gpu_is_found_and_its_work_is_counted(run, records):
    result = run("apex-hooks", "run", "--apex-log", "run.jsonl", "--", "unedited_job", "adamw", "cuda")
    assert result.returncode == 0, result.stderr
    (start,) = records("run")
    assert start["device"] in run("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").stdout.splitlines()
    assert [record["total"] for record in records("parameters")] == [PARAMETERS]
    assert flops(records) == [FLOPS] * STEPS
    for step in records("step"):
        assert step["mfu"] == pytest.approx(FLOPS / step["seconds"] / start["peak"]["flops_per_second"]["fp32"])
