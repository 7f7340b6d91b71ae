"""apex-hooks report, as a user calls it."""

import json

import pytest


def write_log(path, *mfus):
    """A run for each MFU, with only the fields that another program would have to write."""
    records = []
    for mfu in mfus:
        records.append({"type": "run", "schema": 1, "ranks": 2})
        records += [{"type": "step", "step": step, "seconds": 0.5, "tokens": 100, "mfu": mfu} for step in (1, 2)]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


@pytest.fixture
def report(run):
    return lambda *words: run("apex-hooks", "report", *words)


def test_explains_a_run(run, report):
    run("publish_samples", 1, 100).check_returncode()
    result = report("run.jsonl")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines()[:2] == ["run.jsonl", "MFU 21%: 46% of the step waits on rank 3, host n2"]
    assert "takes 75.0% of the tokens in blocks.1.experts, 1.50x an even share" in result.stdout
    assert "straggler at step 40, rank 3 on n2" in result.stdout


def test_Z5_lists_uncounted_operators(run, report):
    run("publish_samples", 1, 1).check_returncode()
    assert "uncounted   aten::_fft_r2c (200 calls)" in report("run.jsonl").stdout


def test_compares_logs(report, tmp_path):
    write_log(tmp_path / "a.jsonl", 0.2)
    write_log(tmp_path / "b.jsonl", 0.3, None)
    rows = [" ".join(line.split()) for line in report("a.jsonl", "b.jsonl").stdout.splitlines()[-3:]]
    assert rows == [
        "a.jsonl 2 1 to 2 500 ms 200 - 20.0% - -",
        "b.jsonl #1 2 1 to 2 500 ms 200 - 30.0% - -",
        "b.jsonl #2 2 1 to 2 500 ms 200 - - - -",
    ]


@pytest.mark.parametrize(
    ("mfus", "least", "status"),
    [([0.25], 0.25, 0), ([0.25], 0.2501, 1), ([None], 0, 1), ([0.1, 0.5], 0.4, 0), ([0.5, 0.1], 0.4, 1)],
)
def test_min_mfu_judges_the_last_run(report, tmp_path, mfus, least, status):
    write_log(tmp_path / "a.jsonl", *mfus)
    result = report("a.jsonl", "--min-mfu", least)
    assert result.returncode == status
    assert ("--min-mfu asks for" in result.stderr) == bool(status)


def test_reads_a_log_that_is_being_written_from_a_pipe(run, tmp_path):
    write_log(tmp_path / "a.jsonl", 0.2)
    result = run("sh", "-c", "head -c -20 a.jsonl | apex-hooks report /dev/stdin")
    assert (result.returncode, result.stderr) == (0, "")
    assert "1 in 500 ms" in result.stdout
    assert "no summary" in result.stdout


def test_warns_of_half_a_line_between_runs(run, report, tmp_path):
    (tmp_path / "run.jsonl").write_text('{"type":"st')
    run("publish_samples", 1, 1).check_returncode()
    result = report("run.jsonl")
    assert result.returncode == 0
    assert result.stderr == "apex-hooks report: run.jsonl: skipped 1 line (line 1: it is not a whole JSON object)\n"


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["absent"], 1, "cannot read absent: No such file"),
        (["."], 1, "cannot read .: Is a directory"),
        (["/dev/null"], 1, "holds no apex-hooks records"),
        (["/dev/zero"], 1, "line 1 is longer than 64 MiB"),
        (["log", "--html", "absent/page.html"], 1, "cannot write absent/page.html: No such file"),
        (["log", "--html", "/dev/full"], 1, "No space left"),
        ([], 2, "no log was given"),
        (["log", "--min-mfu", "high"], 2, "--min-mfu"),
        (["log", "--min-mfu", "nan"], 2, "--min-mfu"),
        (["log", "--html", "./log"], 2, "./log is a log"),
        (["--html", "first.jsonl", "log"], 2, "first.jsonl is a log"),
    ],
)
def test_names_what_is_wrong(report, tmp_path, words, status, cause):
    write_log(tmp_path / "log", 0.2)
    result = report(*words)
    assert (result.returncode, result.stdout) == (status, "")
    assert cause in result.stderr
