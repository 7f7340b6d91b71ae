"""What watching a training step costs, as ratios from one interleaved run.

    launch/env python benchmarks/overhead.py {c++,run,python} [WORKLOAD] [SECONDS]

The tap cannot be taken out of a process, so each way of watching gets a worker of its own. It takes short turns with
an unwatched worker on one core, and its CPU time on all threads is held against that one's. "control" is unwatched
too, and shows the noise. Where its memory happens to lie moves a process's speed, so a run has many generations.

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
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

TURN_SECONDS = 0.025
TURNS_A_BLOCK = 16  # a block outlasts the sinks' period, so that each holds its share of their work
BLOCKS = 3
WARM_UP_STEPS = 40
UNWATCHED = "unwatched"

# For each interface: the watchers that need many generations, and the peers, which are far enough from 1 for one.
WATCHERS = {
    "c++": (["control", "hooks and log", "all sinks"], ["RecordFunction", "profiler", "one thread only"]),
    "run": (["control", "apex-hooks run"], []),
    "python": (["control", "hooks and log"], ["FlopCounterMode"]),
}

Turn = Callable[[int], float]  # takes that many steps, and gives the CPU seconds since the last turn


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


@contextmanager
def worker(interface: str, watcher: str, workload: str) -> Iterator[Turn]:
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
            so_far = 0.0

            def turn(steps: int) -> float:
                nonlocal so_far
                print(steps, file=to_worker, flush=True)
                before, so_far = so_far, float(from_worker.readline() or sys.exit(f"the worker '{watcher}' died"))
                return so_far - before

            try:
                turn(WARM_UP_STEPS)  # first calls set kernels up
                yield turn
            finally:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        has_logged = any('"step"' in log.read_text() for log in Path(folder).glob("*.jsonl"))
        assert has_logged == (watcher in WATCHERS[interface][0][1:]), f"'{watcher}' did not do as it was told"


def block(turns: tuple[Turn, Turn], steps: int) -> list[float]:
    """The seconds of a step in each of two workers."""
    seconds = [0.0, 0.0]
    for _ in range(TURNS_A_BLOCK):
        for which in random.sample([0, 1], 2):
            seconds[which] += turns[which](steps) / (steps * TURNS_A_BLOCK)
    return seconds


def generation(interface: str, workload: str, watchers: list[str]) -> dict[str, float]:
    """Each watcher's ratio, and the seconds of an unwatched step."""
    found = {}
    with worker(interface, UNWATCHED, workload) as unwatched:
        steps = max(2, round(TURN_SECONDS / (unwatched(10) / 10)))
        for watcher in random.sample(watchers, len(watchers)):
            with worker(interface, watcher, workload) as watched:
                unwatched(WARM_UP_STEPS)  # it has lost its caches meanwhile
                blocks = [block((unwatched, watched), steps) for _ in range(BLOCKS)]
            found[watcher] = statistics.median(seconds / base for base, seconds in blocks)
            found[UNWATCHED] = statistics.median(base for base, _ in blocks)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("interface", choices=WATCHERS)
    parser.add_argument("workload", nargs="?", default="decoder")
    parser.add_argument("seconds", nargs="?", type=float, default=120)
    parser.add_argument("--cores", type=int, default=1, help="more than one lets a workload's threads contend")
    parser.add_argument("--no-peers", action="store_true")
    asked = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: asked.cores])
    if asked.interface == "python":
        import python_worker  # noqa: F401 - loads torch once for all the workers

    close, peers = WATCHERS[asked.interface]
    run = partial(generation, asked.interface, asked.workload)
    of_peers = run(peers) if peers and not asked.no_peers else {}
    end = time.monotonic() + asked.seconds
    generations = [run(close), run(close)]
    while time.monotonic() < end:
        generations.append(run(close))

    step = statistics.median(it[UNWATCHED] for it in generations)
    print(f"{asked.workload}: {step * 1e3:.3f} ms a step; mean of {len(generations)} generations ± its standard error")
    for watcher in close:
        ratios = [it[watcher] for it in generations]
        print(f"  {watcher:<18}{statistics.mean(ratios):.4f} ± {statistics.stdev(ratios) / len(ratios) ** 0.5:.4f}")
    for peer in peers if of_peers else []:
        print(f"  {peer:<18}{of_peers[peer]:.3f}")


if __name__ == "__main__":
    main()
