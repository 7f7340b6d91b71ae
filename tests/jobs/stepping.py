"""What steps_job does, and how to read what it leaves."""

import re

FAULT_STEP = 40
STEPS = 100
FLOPS = 2 * (2 * 8 * 16 * 16)  # of one rank's step: the input needs no gradient


def losses(result):
    assert result.returncode == 0, result.stderr
    return sorted(re.findall(r"rank \d+ losses \w+", result.stderr))


def events(records, kind):
    return [event for event in records("event") if event["kind"] == kind]


def assert_whole(records, ranks=3, steps=STEPS, log="run.jsonl"):
    logged = records("step", log)
    assert [step["step"] for step in logged] == list(range(1, steps + 1))
    assert {(step["tokens"], step["flops"]["model"]) for step in logged} == {(8 * ranks, FLOPS * ranks)}
    assert records("summary", log)[-1]["steps"] == steps
