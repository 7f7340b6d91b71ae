import json

import pytest

pytest.register_assert_rewrite("training")
from training import Job  # noqa: E402


@pytest.fixture
def train(run, tmp_path):
    """train(flags, ranks=None, hooks=True): a Job that ended well, with its log and the losses that it wrote."""

    def train(flags, ranks=None, hooks=True, **options):
        log = tmp_path / "run.jsonl"
        log.unlink(missing_ok=True)
        attach = ["--apex-hooks", "--apex-log", log] if hooks else []
        done = run("train", *flags.split(), *attach, "--losses", "losses.txt", ranks=ranks, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return Job(
            stdout=done.stdout,
            losses=[line.split()[1] for line in (tmp_path / "losses.txt").read_text().splitlines()],
            log=[json.loads(line) for line in log.read_text().splitlines()] if hooks else [],
        )

    return train
