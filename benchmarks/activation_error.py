"""Holds the activation estimate against live training steps on the CPU.

    launch/env python benchmarks/activation_error.py

A job runs with two batch sizes. Weights, gradients and libraries are the same in both, so the growth of its peak
resident memory is the activations of the extra sequences.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SEQ_LEN = 256
BATCHES = (4, 12)

SIZES = {"hidden_size": 256, "num_hidden_layers": 6, "num_attention_heads": 4, "vocab_size": 4000}
GATED = {"num_key_value_heads": 2, "intermediate_size": 896}
MODELS = {
    "llama": GATED,
    "mixtral": GATED | {"num_local_experts": 4},
    "gpt_neox": {"intermediate_size": 1024},
}
APEX1 = {
    "apex1.yaml": "model: {d_model: 256, n_layers: 6, n_heads_q: 4, d_ffn: 704, vocab_size: 4000}\n"
    "moe: {n_experts: 4}\n",
    "apex1-narrow.yaml": "model: {d_model: 128, n_layers: 12, n_heads_q: 2, d_ffn: 512, vocab_size: 8000}\n"
    "multi_token_head: {n_predict: 1}\n",
}

TRANSFORMERS_STEPS = """
import sys, torch, transformers
file, batch, seq_len, *checkpoint = sys.argv[1:]
model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(file)).train()
if checkpoint:
    model.gradient_checkpointing_enable()
tokens = torch.randint(model.config.vocab_size, (int(batch), int(seq_len)))
for _ in range(2):  # the second step starts with the gradients in place
    model(tokens, labels=tokens, use_cache=False).loss.backward()
"""


def peak_bytes(command: list[str]) -> int:
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}  # so that freed tensors leave the process
    _, status, usage = os.wait4(subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL).pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return usage.ru_maxrss * 1024


def job(config: Path, batch: int) -> list[str]:
    if config.suffix == ".yaml":
        return ["train", f"--config={config}", f"--batch={batch}", f"--seq-len={SEQ_LEN}", "--steps=2"]
    return [sys.executable, "-c", TRANSFORMERS_STEPS, str(config), str(batch), str(SEQ_LEN)]


def report(config: Path, flags: list[str]) -> None:
    small, large = (peak_bytes(job(config, batch) + flags) for batch in BATCHES)
    sizes = [f"--batch={BATCHES[1] - BATCHES[0]}", f"--seq-len={SEQ_LEN}", "--dtype=fp32"]
    output = subprocess.check_output(["apex-hooks", "estimate", str(config), *sizes, *flags, "--json"])
    live, estimated = large - small, json.loads(output)["memory"]["activations"]
    name = " ".join([config.stem, *flags])
    print(f"{name:<26} live {live / 2**20:6.0f} MiB   estimate {estimated / 2**20:6.0f} MiB", end="")
    print(f"   {estimated / live - 1:+.0%}", flush=True)


if __name__ == "__main__":
    texts = {f"{name}.json": json.dumps(SIZES | more | {"model_type": name}) for name, more in MODELS.items()}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (texts | APEX1).items():
            config = Path(folder, name)
            config.write_text(text)
            report(config, [])
            report(config, ["--checkpoint"])
