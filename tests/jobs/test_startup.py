"""Faults planted before step 1: every rank stops, or is warned, and the message names the place and the cause."""

import re

import pytest

RANKS = 3

# fault, the rank that has it, the check that finds it, and what the message must hold
CLEAN_STOPS = [
    ("extra_layer", 2, "replicas", ["rank 2 on", "7 tensors of 92 elements", "5 tensors of 72 elements", "third."]),
    ("no_layers", 2, "replicas", ["rank 2 on", "0 tensors"]),
    ("transposed", 1, "replicas", ["rank 1 on", "of w differ in shape", "[8, 4]", "[4, 8]"]),
    ("dtype", 1, "replicas", ["rank 1 on", "of w differ in dtype", "float32", "bfloat16"]),
    ("frozen", 1, "replicas", ["rank 1 on", "of w differ in requires_grad"]),
    ("one_value", 2, "replicas", ["rank 2 on", "of w differ in their values"]),
    ("seed", 0, "replicas", ["rank 0 on", "as on ranks 1-2", "first.bias", "broadcast"]),
    ("undeclared_split", "all", "replicas", ["ranks 1-2 on", "of w differ", "Layout::split"]),
    ("nan", 1, "finite", ["rank 1 on", " w"]),
    ("meta", 2, "devices", ["rank 2 on", "left_behind"]),
    ("optimizer", 1, "optimizer", ["rank 1 on", "first.weight"]),
    ("glob", "all", "declarations", ["'secnd.*' matches no parameter", "second.bias"]),
    ("layout_size", "all", "layout", ["data 3 x tensor 2 = 6", "3 ranks"]),
    ("checkpoint", 2, "values", ["rank 2 on", "checkpoint", "step 900", "step 1000"]),
    ("every", 1, "options", ["rank 1 on", "--apex-every"]),
    ("skip", "all", "options", ["'replica'", "replicas"]),
    ("config_file", "all", "config", ["ranks 0-2 on", "absent.json"]),
    ("launcher", "all", "launcher", ["4 ranks", "3 ranks", "different MPI builds"]),
    ("own_check", 1, "disk", ["rank 1 on", "the scratch disk is full"]),
    ("check_throws", 2, "disk", ["rank 2 on", "no such mount"]),
    ("broadcast", 1, "shapes", ["rank 1 on", "prediction", "[4]", "[4, 1]"]),
    ("unregistered", "all", "shapes", ["ranks 0-2 on", "2 tensors", "20 elements"]),
    ("inner_width", "all", "shapes", ["ranks 0-2 on", "first", "[4, 4]"]),
]
WARNINGS = [
    ("copied_shards", "all", "shards", ["shards of w are identical"]),
    ("same_batch", "all", "batch", ["ranks 0-2 on", "same first batch"]),
]
ABORTS = [
    ("no_flag", 1, ["rank 1 did not attach"]),
    ("no_flag", 0, ["rank 0 did not attach"]),
    ("check_hangs", 2, ["rank 2 did not answer during 'disk'"]),
    ("check_hangs", 0, ["rank 0 did not answer during 'disk'"]),
    ("probe_throws", 1, ["[apex-hooks rank 1", "out of memory in the probe"]),
    ("other_call", 2, ["rank 2 on", "different collective calls"]),
    ("check_dies", 1, ["rank 1"]),
]


def ids(table):
    return [f"{row[0]}-{row[1]}" for row in table]


@pytest.fixture
def job(run):
    def job(fault, where, *flags, ranks=RANKS, env=None):
        return run("startup_job", fault, where, "--apex-log", "run.jsonl", *flags, ranks=ranks, env=env, limit=60)

    return job


def message_of(records, name, status):
    (check,) = [check for check in records("check") if check["name"] == name and check["status"] == status]
    return check["message"]


@pytest.mark.parametrize(("fault", "where", "check", "words"), CLEAN_STOPS, ids=ids(CLEAN_STOPS))
def test_every_rank_stops_with_the_same_error(job, records, fault, where, check, words):
    result = job(fault, where)
    assert result.returncode != 0
    stops = [line for line in result.stdout.splitlines() if line.startswith("stopped")]
    assert len(stops) == RANKS and len(set(stops)) == 1
    message = message_of(records, check, "fail")
    for word in words:
        assert word in message
    assert result.stderr.count(message.splitlines()[0]) == 1


@pytest.mark.parametrize(("fault", "where", "check", "words"), WARNINGS, ids=ids(WARNINGS))
def test_a_warning_lets_the_job_go_on(job, records, fault, where, check, words):
    result = job(fault, where)
    assert result.returncode == 0 and result.stdout.count("trained") == RANKS
    for word in words:
        assert word in message_of(records, check, "warn")


@pytest.mark.parametrize(("fault", "where", "words"), ABORTS, ids=ids(ABORTS))
def test_a_rank_that_drops_out_is_named_and_the_job_is_aborted(job, fault, where, words):
    result = job(fault, where, "--apex-timeout", 4)
    assert result.returncode != 0
    assert "trained" not in result.stdout and "corrupted" not in result.stdout
    for word in words:
        assert word in result.stderr


@pytest.mark.parametrize("absent", [0, 2])
def test_an_absent_rank_is_named_without_a_name_service(job, absent):
    result = job("no_flag_nor_names", absent, "--apex-timeout", 2, env={"NO_NAME_SERVICE": "1"})
    assert result.returncode != 0
    assert set(re.findall(r"\] (.*) did not attach", result.stderr)) == {f"rank {absent}"}


def test_a_healthy_job_needs_no_name_service(job):
    assert job("plain", "none", env={"NO_NAME_SERVICE": "1"}).stdout.count("trained") == RANKS


def test_an_error_that_nothing_catches_is_shown_once_and_is_no_crash(job):
    result = job("transposed", 1, env={"NO_CATCH": "1"})
    assert (result.returncode, result.stderr.count("of w differ in shape")) == (1, 1)
    result = job("plain", "none", "--apex-hook", ranks=None, env={"NO_CATCH": "1"})
    assert (result.returncode, result.stderr.count("did you mean --apex-hooks?")) == (1, 1)


# A control differs from the plain job only for these faults, so one plain run stands for all the others.
@pytest.mark.parametrize("fault", ["plain", "undeclared_split", "copied_shards", "glob", "probe_throws"])
def test_the_healthy_control_passes_every_check(job, records, fault):
    result = job(fault, "none")
    assert result.returncode == 0 and result.stdout.count("trained") == RANKS
    statuses = {check["name"]: check["status"] for check in records("check") if check["name"] != "cores"}
    assert set(statuses.values()) == {"pass"}
    assert set(statuses) >= {row[2] for row in CLEAN_STOPS + WARNINGS} - {"layout", "config"}


def test_too_many_threads_warn(job, records, tmp_path):
    for where, status in (("none", "pass"), ("all", "warn")):
        assert job("threads", where, ranks=1).returncode == 0
        assert "thread" in message_of(records, "cores", status)


def test_an_unwritable_log_stops_every_rank_with_one_message(job):
    result = job("log", "all")
    assert result.returncode != 0 and result.stdout.count("stopped") == RANKS
    assert result.stderr.count("no/such/folder/run.jsonl") == 1


def test_m2_a_launcher_from_another_mpi(run):
    result = run("startup_job", "plain", "none", "--apex-quiet", env={"PMI_SIZE": "4"})
    assert result.returncode == 1
    assert "4 ranks, from PMI_SIZE" in result.stderr and "a world of 1 rank" in result.stderr
    assert run("startup_job", "plain", "none").returncode == 0


@pytest.mark.parametrize("flags", [("--apex-checks", "warn"), ("--apex-checks", "off"), ("--apex-skip", "replicas")])
def test_a_check_can_be_softened_or_skipped(job, records, flags):
    assert job("seed", 1, *flags, ranks=2).stdout.count("trained") == 2
    statuses = [check["status"] for check in records("check") if check["name"] == "replicas"]
    assert statuses == (["warn"] if "warn" in flags else [])


def test_the_check_command_needs_no_model(run, records):
    result = run("apex-hooks", "check", "--apex-log", "run.jsonl", ranks=RANKS)
    assert result.returncode == 0 and result.stdout.count("no check failed on 3 ranks and 1 host") == 1
    assert {check["name"] for check in records("check")} >= {"launcher", "versions", "cores", "links"}
    assert run("apex-hooks", "check", env={"PMI_SIZE": "4"}).returncode == 1
    assert run("apex-hooks", "check", "--nonsense", ranks=2).returncode == 2
