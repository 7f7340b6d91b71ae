import json

import pytest

pytest.register_assert_rewrite("stepping", "training")
from stepping import losses  # noqa: E402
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


@pytest.fixture
def job(run):
    """job(fault, where, *flags, **settings): the finished steps_job."""

    def job(fault, where, *flags, ranks=3, hooks=True, log="run.jsonl", **env):
        flags = [*(["--apex-hooks"] if hooks else []), "--apex-log", log, *flags]
        settings = {name.upper(): str(value) for name, value in env.items()}
        return run("steps_job", fault, where, *flags, ranks=ranks, env=settings, limit=90)

    return job


PLAIN_LOSSES = {}


@pytest.fixture
def plain_losses(job):
    """plain_losses(...): each rank's, from a steps_job without the hooks. Each such job is run once."""

    def plain_losses(fault="plain", where="none", ranks=3, **settings):
        key = (fault, where, ranks, *settings.items())
        if key not in PLAIN_LOSSES:
            PLAIN_LOSSES[key] = losses(job(fault, where, ranks=ranks, hooks=False, **settings))
        assert len(PLAIN_LOSSES[key]) == (ranks or 1)
        return PLAIN_LOSSES[key]

    return plain_losses
