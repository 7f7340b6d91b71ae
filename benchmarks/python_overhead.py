"""What watching an operator-bound Python step costs, as ratios from one interleaved run.

    launch/env python benchmarks/python_overhead.py [SECONDS]

The tap cannot be taken out of a process, so each way of watching gets processes of its own, which take turns on one
core. "control" is a second unwatched process: its ratio shows the noise. A process's second thread makes the C library
take its locks. Jobs have one, so all the workers get an idle one, except "no thread", which shows what that costs.
"""

import contextlib
import multiprocessing
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import MutableSequence
from pathlib import Path

import apex_hooks
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

WATCHERS = ("unwatched", "control", "no thread", "apex-hooks", "FlopCounterMode")
TURN_SECONDS = 0.1  # as long as the hooks' own period, so that each turn holds its share of their threads' work
WARM_UP_ROUNDS, ROUNDS = 2, 10


def work_in_turns(watcher: str, folder: Path, figures: MutableSequence[float]) -> None:
    """After each turn, `figures` has the CPU seconds of a step, on all threads, and the median of a step() call."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if watcher != "no thread":
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True) for _ in range(4)))
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(2, 16, 32)
    hooks = (
        apex_hooks.attach(model, log=folder / "run.jsonl", peak_tflops=1, skip="slowdown")
        if watcher == "apex-hooks"
        else None
    )

    steps = 1
    while True:
        calls = []
        start = time.process_time()
        with FlopCounterMode(display=False) if watcher == "FlopCounterMode" else contextlib.nullcontext():
            for _ in range(steps):
                loss = model(batch).square().mean()
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                before = time.perf_counter()
                if hooks is not None:
                    hooks.step(tokens=32, loss=loss)
                calls.append(time.perf_counter() - before)
        figures[:] = [(time.process_time() - start) / steps, statistics.median(calls)]
        steps = max(2, int(TURN_SECONDS / figures[0]))
        signal.raise_signal(signal.SIGSTOP)


def await_turn(worker: int) -> None:
    if not os.WIFSTOPPED(os.waitpid(worker, os.WUNTRACED)[1]):
        sys.exit("a worker died")


def run_generation(watchers: list[str], folder: Path) -> list[dict[str, list[float]]]:
    """Where its memory happens to lie moves a process's speed, so a run has many generations of them."""
    figures = {watcher: multiprocessing.RawArray("d", 2) for watcher in watchers}
    workers: dict[str, int] = {}
    rounds: list[dict[str, list[float]]] = []
    try:
        for watcher in watchers:
            if (worker := os.fork()) == 0:
                workers.clear()
                work_in_turns(watcher, folder, figures[watcher])
            workers[watcher] = worker
            await_turn(worker)
        for _ in range(WARM_UP_ROUNDS + ROUNDS):
            for watcher in random.sample(watchers, len(watchers)):
                os.kill(workers[watcher], signal.SIGCONT)
                await_turn(workers[watcher])
            rounds.append({watcher: list(figures[watcher]) for watcher in watchers})
    finally:
        for worker in workers.values():
            os.kill(worker, signal.SIGKILL)
            os.waitpid(worker, 0)
    return rounds[WARM_UP_ROUNDS:]


def main() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)])  # an optimizer's imports, made once for all the workers
    end = time.monotonic() + float(sys.argv[1] if len(sys.argv) > 1 else 120)
    with tempfile.TemporaryDirectory() as folder:
        rounds = run_generation(list(WATCHERS), Path(folder))  # FlopCounterMode is far enough from 1 to need no more
        while time.monotonic() < end:
            rounds += run_generation(list(WATCHERS[:-1]), Path(folder))

    print(
        f"{statistics.median(it['unwatched'][0] for it in rounds) * 1e3:.3f} ms a step, median of {len(rounds)} rounds"
    )
    ratios = {
        watcher: statistics.median(it[watcher][0] / it["unwatched"][0] for it in rounds if watcher in it)
        for watcher in WATCHERS[1:]
    }
    for watcher, ratio in ratios.items():
        print(f"  {watcher:<18}{ratio:.4f} x")
    print(
        f"the hooks add {(ratios['apex-hooks'] - 1) / (ratios['FlopCounterMode'] - 1):.4f} of what FlopCounterMode does"
    )
    print(f"step() takes {statistics.median(it['apex-hooks'][1] for it in rounds) * 1e6:.1f} us, after a real step")


if __name__ == "__main__":
    main()
