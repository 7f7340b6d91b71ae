"""Times `apex-hooks estimate` as a whole process, against Python counting the same config.

launch/env python benchmarks/estimate_speed.py [CONFIG.json]
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}

COUNT_ON_META = """
import sys, torch, transformers
with torch.device("meta"):
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(sys.argv[1]))
print(sum(weight.numel() for weight in model.parameters()))
"""


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(command: list[str]) -> tuple[float, float]:
    """Wall and CPU seconds of one run."""
    wall, cpu = time.perf_counter(), cpu_seconds()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - wall, cpu_seconds() - cpu


def compare(config: str) -> None:
    commands = {
        "apex-hooks estimate": (["apex-hooks", "estimate", config, "--json"], 20),
        "python, import argparse": ([sys.executable, "-c", "import argparse"], 20),
        "transformers on meta": ([sys.executable, "-c", COUNT_ON_META, config], 1),
    }
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(5):  # interleaved, so that a busy spell slows all alike
        for name, (command, repeats) in commands.items():
            runs[name] += [timed(command) for _ in range(repeats)]
    medians = {name: [statistics.median(column) for column in zip(*runs[name], strict=True)] for name in runs}
    our_wall, our_cpu = medians["apex-hooks estimate"]
    for name, (wall, cpu) in medians.items():
        print(f"{name:<24} wall {wall * 1e3:8.1f} ms {wall / our_wall:7.1f} x", end="")
        print(f"    CPU {cpu * 1e3:8.1f} ms {cpu / our_cpu:7.1f} x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        default = Path(folder, "config.json")
        default.write_text(json.dumps(LLAMA_8B))
        compare(sys.argv[1] if len(sys.argv) > 1 else str(default))
