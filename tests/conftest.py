"""Runs whole programs for the tests, always under a time limit."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def run(tmp_path):
    """run(*command, ranks=None, env={}, limit=120): the finished process, run in an empty folder."""

    def run(*command, ranks=None, env=None, limit=120):
        launcher = ["mpirun", "-np", ranks] if ranks else []
        words = [str(word) for word in [*launcher, *command]]
        with subprocess.Popen(
            words,
            cwd=tmp_path,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=limit)
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGTERM)  # mpirun passes it on to the ranks
                stdout, stderr = process.communicate(timeout=30)
                pytest.fail(f"{' '.join(words)} ran for over {limit} s\n{stdout}\n{stderr}")
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    return run


@pytest.fixture
def records(tmp_path):
    """records(kind, log="run.jsonl"): the log's records of one type."""

    def records(kind, log="run.jsonl"):
        parsed = [json.loads(line) for line in (tmp_path / log).read_text().splitlines()]
        return [record for record in parsed if record["type"] == kind]

    return records


@pytest.fixture
def source():
    return Path(__file__).parent.parent


@pytest.fixture
def extra_data():
    folder = os.environ.get("APEX_HOOKS_TEST_DATA")
    if not folder:
        pytest.skip("APEX_HOOKS_TEST_DATA is not set")
    return Path(folder)
