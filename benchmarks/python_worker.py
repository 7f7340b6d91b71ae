"""The worker of overhead.py for Python: the same kinds of step as workloads.cpp has.

Run by itself, it times step().
"""

import contextlib
import os
import random
import statistics
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import apex_hooks
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

torch.set_num_threads(1)
torch.optim.SGD([torch.zeros(1)])  # an optimizer's imports, made before the workers fork


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(32, 32, num_layers=2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.lstm(x)[0]
        return output


class Experts(nn.ModuleList):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([nn.functional.silu(it(part)) for it, part in zip(self, x.chunk(len(self)), strict=True)])


def model_and_input(workload: str) -> tuple[nn.Module, tuple[int, ...]]:
    match workload:
        case "transformer":
            layers = (nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True) for _ in range(4))
            return nn.Sequential(*layers), (2, 16, 32)
        case "mlp":
            return nn.Sequential(*(it for _ in range(3) for it in (nn.Linear(16, 16), nn.ReLU()))), (4, 16)
        case "conv":
            return nn.Sequential(*(it for _ in range(4) for it in (nn.Conv2d(16, 16, 3), nn.ReLU()))), (4, 16, 20, 20)
        case "lstm":
            return Recurrent(), (32, 8, 32)
        case "experts":
            return Experts(nn.Linear(16, 16) for _ in range(64)), (256, 16)
    raise ValueError(f"there is no workload '{workload}' in Python")


def make_workload(workload: str) -> tuple[nn.Module, Callable[[], torch.Tensor]]:
    torch.manual_seed(0)
    model, sizes = model_and_input(workload)
    optimizer, batch = torch.optim.AdamW(model.parameters(), 1e-6), torch.randn(sizes)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss: torch.Tensor = model(batch).square().mean()
        torch.autograd.backward(loss)
        optimizer.step()
        return loss

    return model, step


def serve(workload: str, watcher: str, folder: Path) -> None:
    threading.Thread(target=threading.Event().wait, daemon=True).start()  # see turns.h
    model, step = make_workload(workload)
    is_hooked = watcher == "hooks and log"
    hooks = apex_hooks.attach(model, log=folder / "run.jsonl", peak_tflops=1, skip="slowdown") if is_hooked else None
    stirred = [bytearray(random.randrange(1 << random.randrange(4, 13))) for _ in range(random.randrange(2000))]
    del stirred[::2]

    for line in sys.stdin:
        with FlopCounterMode(display=False) if watcher == "FlopCounterMode" else contextlib.nullcontext():
            for _ in range(int(line)):
                loss = step()
                if hooks is not None:
                    hooks.step(tokens=32, loss=loss)
        os.write(3, f"{time.process_time()}\n".encode())


def time_step_calls() -> None:
    model, step = make_workload("transformer")
    hooks = apex_hooks.attach(model, log=os.devnull, peak_tflops=1, quiet=True)
    calls = []
    for _ in range(2000):
        loss = step()
        before = time.perf_counter()
        hooks.step(tokens=32, loss=loss)
        calls.append(time.perf_counter() - before)
    print(f"step() takes a median of {statistics.median(calls) * 1e6:.1f} µs, after a real step")


if __name__ == "__main__":
    time_step_calls()
