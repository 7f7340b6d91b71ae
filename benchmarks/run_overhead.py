"""run_overhead.py build/benchmarks/unedited [GENERATIONS]: what `apex-hooks run` adds to a step, interleaved.

Processes take turns on one core. Where its memory happens to lie moves a process's speed, so there are many.
"control" is a second unwatched process: its ratio shows the noise.
"""

import os
import random
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from subprocess import PIPE, Popen

ROUNDS = 4


def turn(process: Popen[str]) -> float:
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def generation(job: str) -> list[dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        log = Path(folder, "run.jsonl")
        watched = ["apex-hooks", "run", "--apex-quiet", "--apex-log", str(log), "--", job]
        processes = [
            (name, stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True)))
            for name, command in [("unwatched", [job]), ("control", [job]), ("apex-hooks run", watched)]
        ]
        rounds = [{name: turn(it) for name, it in random.sample(processes, 3)} for _ in range(1 + ROUNDS)]
        assert '"step"' in log.read_text(), "the job was not watched"
    return rounds[1:]


def main(job: str, generations: str = "12") -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rounds = [times for _ in range(int(generations)) for times in generation(job)]
    print(f"{median(times['unwatched'] for times in rounds) * 1e3:.3f} ms a step, median of {len(rounds)} rounds")
    for name in ("control", "apex-hooks run"):
        print(f"  {name:<16}{median(times[name] / times['unwatched'] for times in rounds):.4f} x")


if __name__ == "__main__":
    main(*sys.argv[1:])
