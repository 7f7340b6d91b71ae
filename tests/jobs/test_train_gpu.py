"""train --device cuda, on one GPU."""

import json
import os
import shutil

import pytest
from training import CONFIGS

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/nvidiactl") or not shutil.which("nvidia-smi"), reason="no GPU")

BFLOAT16_LOSS = 0.01


@pytest.mark.parametrize("flags", ["", "--checkpoint", "--seq-len 200"])  # 200 is longer than the window
def test_a_gpu_trains_and_counts_as_the_cpu_does(train, flags):
    cpu = train(f"--steps 10 {flags}")
    gpu = train(f"--steps 10 {flags} --device cuda")
    gpu.assert_trains_like(cpu, within=BFLOAT16_LOSS)
    assert gpu.counts == cpu.counts
    assert gpu.first_step["flops"] == cpu.first_step["flops"]
    assert gpu.complaints == []


@pytest.mark.parametrize("flags", ["", "--tp 2", "--pp 2", "--ep 2", "--fsdp"])
def test_two_ranks_on_one_gpu(train, tmp_path, flags):
    # NCCL takes two ranks on one GPU only if they seem to be on different hosts.
    wrapper = tmp_path / "bin/train"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nNCCL_HOSTID=host$OMPI_COMM_WORLD_RANK exec "{shutil.which("train")}" "$@"\n')
    wrapper.chmod(0o755)
    env = {
        "PATH": f"{wrapper.parent}:{os.environ['PATH']}",
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
        "NCCL_SOCKET_IFNAME": "lo",
    }
    job = train(f"--steps 5 --device cuda --apex-skip gpus {flags}", ranks=2, env=env)
    job.assert_counts_of_tiny_model()
    job.assert_trains_like(train("--steps 5", hooks=False), within=BFLOAT16_LOSS)
    assert job.one("run")["peak"]["devices"] == 1


def test_the_large_config_loads_the_gpu(run, train):
    gpus = run("nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits").stdout.split()
    if int(gpus[0]) < 75_000:
        pytest.skip("needs a GPU of 80 GB")
    config, sizes = CONFIGS / "h100.yaml", "--seq-len 2048 --batch 8"
    estimate = json.loads(run("apex-hooks", "estimate", config, *sizes.split(), "--json").stdout)
    job = train(f"--steps 12 --device cuda --config {config} {sizes} --lr 3e-4")
    assert job.first_step["flops"]["model"] == estimate["training"]["model"]
    assert float(job.losses[-1]) < float(job.losses[0])
    assert all(0 < step["mfu"] < 1 for step in job.all("step"))
