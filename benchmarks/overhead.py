"""What watching a training step costs, as ratios from one interleaved run.

    launch/env python benchmarks/overhead.py {c++,run,python} [WORKLOAD] [SECONDS]

The tap cannot be taken out of a process, so each way of watching gets a worker of its own, beside an unwatched one.
The two run at once on two cores, which they swap after each short turn, and their CPU times on all threads are
compared. "control" is unwatched too, and shows the noise. Where its memory happens to lie moves a process's speed, so
a run has many fresh pairs.

A worker reads a number of steps, takes them, and writes the CPU seconds of its life so far to descriptor 3.
"""

import argparse
import os
import random
import shutil
import signal
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

TURN_SECONDS = 0.05
TURNS_A_BLOCK = 10  # a block lasts the sinks' period, so that each holds its share of their work
BLOCKS = 3
WARM_UP_STEPS = 20
UNWATCHED = "unwatched"

# For each interface: the watchers that need many pairs, and the peers, which are far enough from 1 for one.
WATCHERS = {
    "c++": (["control", "hooks and log", "all sinks"], ["RecordFunction", "profiler", "one thread only"]),
    "run": (["control", "apex-hooks run"], []),
    "python": (["control", "hooks and log"], ["FlopCounterMode"]),
}


def work(interface: str, watcher: str, workload: str, folder: str) -> None:
    programs = Path(shutil.which("apex-hooks") or sys.exit("run this through launch/env")).parents[1] / "benchmarks"
    if interface == "python":
        from python_worker import serve

        serve(workload, watcher, Path(folder))
    elif interface == "c++":
        os.execl(programs / "worker", "worker", workload, watcher, folder)
    else:
        launcher = ["apex-hooks", "run", "--apex-log", f"{folder}/run.jsonl", "--apex-peak-tflops", "1", "--"]
        command = [*(launcher if watcher == "apex-hooks run" else []), str(programs / "unedited"), workload]
        os.execvp(command[0], command)


@dataclass
class Worker:
    pid: int
    orders: TextIO
    answers: TextIO
    seconds_so_far: float = 0

    def start(self, steps: int, core: int) -> None:
        for thread in os.listdir(f"/proc/{self.pid}/task"):
            os.sched_setaffinity(int(thread), {core})
        print(steps, file=self.orders, flush=True)

    def wait(self) -> float:
        """The CPU seconds since its last turn."""
        before = self.seconds_so_far
        self.seconds_so_far = float(self.answers.readline() or sys.exit("a worker died"))
        return self.seconds_so_far - before


@contextmanager
def hired(interface: str, watcher: str, workload: str) -> Iterator[Worker]:
    with tempfile.TemporaryDirectory() as folder:
        (its_input, orders), (answers, its_output) = os.pipe(), os.pipe()
        if (pid := os.fork()) == 0:
            try:
                os.dup2(its_input, 0)
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
                os.close(orders)
                os.dup2(its_output, 3)
                work(interface, watcher, workload, folder)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        os.close(its_input)
        os.close(its_output)
        with open(orders, "w") as to_worker, open(answers) as from_worker:
            try:
                yield Worker(pid, to_worker, from_worker)
            finally:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        has_logged = any('"step"' in log.read_text() for log in Path(folder).glob("*.jsonl"))
        assert has_logged == (watcher in WATCHERS[interface][0][1:]), f"'{watcher}' did not do as it was told"


def take_turns(pair: list[Worker], steps: int, turns: int) -> list[float]:
    """The seconds of a step in each of the two."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    seconds = [0.0, 0.0]
    for _ in range(turns):
        cores.reverse()
        for worker, core in zip(pair, cores, strict=True):
            worker.start(steps, core)
        seconds = [so_far + worker.wait() for so_far, worker in zip(seconds, pair, strict=True)]
    return [total / (steps * turns) for total in seconds]


def compare(interface: str, workload: str, watcher: str, blocks: int = BLOCKS) -> tuple[float, float]:
    """The seconds of an unwatched step, and the watcher's ratio to that, from one fresh pair of workers."""
    order = random.choice([1, -1])  # so that starting first favours neither
    with ExitStack() as staff:
        pair = [staff.enter_context(hired(interface, it, workload)) for it in [UNWATCHED, watcher][::order]]
        take_turns(pair, WARM_UP_STEPS, 2)
        steps = max(2, round(TURN_SECONDS / take_turns(pair, 5, 2)[0]))
        times = [take_turns(pair, steps, TURNS_A_BLOCK)[::order] for _ in range(blocks)]
    return statistics.median(base for base, _ in times), statistics.median(it / base for base, it in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("interface", choices=WATCHERS)
    parser.add_argument("workload", nargs="?", default="decoder")
    parser.add_argument("seconds", nargs="?", type=float, default=120)
    asked = parser.parse_args()
    if asked.interface == "python":
        import python_worker  # noqa: F401 - loads torch once for all the workers

    close, peers = WATCHERS[asked.interface]
    found: dict[str, list[tuple[float, float]]] = {watcher: [] for watcher in close}
    end = time.monotonic() + asked.seconds
    while len(found["control"]) < 2 or time.monotonic() < end:
        for watcher in close:
            found[watcher].append(compare(asked.interface, asked.workload, watcher))

    step = statistics.median(seconds for seconds, _ in found["control"])
    print(f"{asked.workload}: {step * 1e3:.3f} ms a step; medians of {len(found['control'])} pairs, ± standard error")
    for watcher, pairs in found.items():
        ratios = [ratio for _, ratio in pairs]
        error = statistics.stdev(statistics.median(random.choices(ratios, k=len(ratios))) for _ in range(1000))
        print(f"  {watcher:<18}{statistics.median(ratios):.4f} ± {error:.4f}")
    for peer in peers:
        print(f"  {peer:<18}{compare(asked.interface, asked.workload, peer, blocks=1)[1]:.3f}", flush=True)


if __name__ == "__main__":
    main()
