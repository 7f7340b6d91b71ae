"""Having the hooks in a process changes nothing about how that process runs and ends."""

import signal


def test_without_the_flag_nothing_is_registered(run):
    assert run("process_job", "registrations", "all").stdout == "rank 0 is done\n"
    assert "aten::mm\n" in run("process_job", "registrations", "all", "--apex-hooks").stdout


def test_a_job_without_mpi_of_its_own_still_ends_with_its_terminal(run):
    assert run("env", "--default-signal=HUP", "process_job", "hangup", "all").returncode == -signal.SIGHUP
    assert run("nohup", "process_job", "hangup", "all").returncode == 0


def test_a_rank_that_exits_early_says_what_it_waits_for_and_kills_nobody(run):
    result = run("process_job", "exit", 1, "--apex-hooks", "--apex-log", "run.jsonl", "--apex-timeout", 5, ranks=2)
    assert result.returncode == 0 and "rank 0 is done" in result.stdout
    (notice,) = [line for line in result.stderr.splitlines() if "waits in MPI_Finalize" in line]
    assert notice.startswith("[apex-hooks rank 1,")
