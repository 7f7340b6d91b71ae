"""apex-hooks estimate, and what all subcommands share."""

import json
import re
import shutil

import pytest

# The 22 B model of arXiv 2205.05198, table 5: 4 sequences of 2,048 tokens in 1.10 s on 8 A100s, at an MFU of 41.5%.
LAYERS, HIDDEN, VOCAB, SEQ_LEN = 48, 6144, 51200, 2048
GPT = {"model_type": "gpt2", "n_layer": LAYERS, "n_embd": HIDDEN, "n_head": 64, "vocab_size": VOCAB}
PARAMETERS = LAYERS * (12 * HIDDEN**2 + 13 * HIDDEN) + (VOCAB + 1024 + 2) * HIDDEN
LINEAR = 2 * (12 * LAYERS * HIDDEN**2 + VOCAB * HIDDEN)
ATTENTION = 4 * LAYERS * HIDDEN * (SEQ_LEN + 1) // 2
A100 = ["--device", "NVIDIA A100-SXM4-80GB"]


@pytest.fixture
def estimate(run, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(GPT))
    return lambda *flags: run("apex-hooks", "estimate", ".", *flags)


@pytest.fixture
def figures(estimate):
    return lambda *flags: json.loads(estimate(*flags, "--json").stdout)


def test_counts_cover_the_batch(figures):
    got, tokens = figures("--batch", 3), 3 * SEQ_LEN
    masked = 4 * LAYERS * HIDDEN * SEQ_LEN - ATTENTION
    assert got["parameters"] == {"total": PARAMETERS, "active": PARAMETERS, "idle": 0}
    assert got["forward"] == {
        "linear": tokens * LINEAR,
        "attention": tokens * ATTENTION,
        "masked": tokens * masked,
        "elementwise": tokens * LAYERS * (4 * 4 + 2 * 2) * HIDDEN,
        "per_token": LINEAR + ATTENTION,
    }
    assert got["training"] == {"model": 3 * tokens * (LINEAR + ATTENTION), "masked": 3 * tokens * masked}
    assert sum(part["parameters"]["total"] for part in got["components"].values()) == PARAMETERS


def test_what_was_not_asked_is_null(figures):
    got = figures()
    assert [got["mfu"], got["mfu_full_attention"], got["days"], got["memory"]["fits"]] == [None] * 4


def test_published_mfu(figures):
    speed = 4 * SEQ_LEN / 1.10
    got = figures(*A100, "--devices", 8, "--tokens-per-second", speed)
    assert got["mfu_full_attention"] == pytest.approx(0.415, rel=0.005)
    assert got["mfu"] == pytest.approx(3 * (LINEAR + ATTENTION) * speed / (8 * 312e12))


def test_days(figures):
    got = figures("--peak-tflops", 100, "--devices", 64, "--tokens", "1e12", "--mfu", 0.5)
    assert got["days"] == pytest.approx(3 * (LINEAR + ATTENTION) * 1e12 / (0.5 * 64 * 100e12) / 86400)
    assert figures(*A100, "--tokens", 864000, "--tokens-per-second", 5)["days"] == pytest.approx(2)


def test_an_mfu_over_one_is_flagged_and_kept(estimate):
    done = estimate("--peak-tflops", 1, "--tokens-per-second", 1000, "--json")
    assert json.loads(done.stdout)["mfu"] > 1
    assert "over 100%" in done.stderr


def test_fit(figures):
    assert figures(*A100)["memory"]["fits"] is False
    sharded = figures(*A100, "--devices", 16, "--zero", 3, "--checkpoint")["memory"]
    assert sharded["weights"] + sharded["gradients"] + sharded["optimizer"] == PARAMETERS
    assert sharded["fits"] is True


def test_tables(estimate):
    text = estimate("--layers", "--memory-gib", 80).stdout
    assert re.search(rf"^total +{PARAMETERS:,} +{PARAMETERS:,} +{LINEAR * SEQ_LEN / 1e12:.2f} T ", text, re.M)
    assert re.search(rf"^47 +{12 * HIDDEN**2 + 13 * HIDDEN:,} ", text, re.M)
    assert re.search(r"activations .* approximation", text)
    assert "does not fit in 80.00 GiB" in text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--seq-len", 0], "--seq-len"),
        (["--batch=-1"], "--batch"),
        (["--zero", 4], "--zero"),
        (["--dtype", "fp4"], "--dtype"),
        (["--device", "H100"], "NVIDIA H100 PCIe"),
        (["--device", "Tesla T4", "--tokens-per-second", 1], "no bf16 peak"),
        (["--tokens-per-second", 1], "--peak-tflops"),
        ([*A100, "--tokens", 1], "--mfu"),
        ([*A100, "--tokens", 1, "--mfu", 40], "fraction"),
        (["--tp", 8, "--devices", 12], "--devices 12"),
        (["--tp", 3], "64 heads"),
        (["--sequence", 1], "--sequence"),
        (["another.json"], "one CONFIG"),
    ],
)
def test_wrong_calls(estimate, flags, cause):
    done = estimate(*flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_a_bad_file_gives_status_one(run):
    done = run("apex-hooks", "estimate", ".")
    assert (done.returncode, done.stdout) == (1, "")
    assert "config.json: cannot read it" in done.stderr


def test_output_that_cannot_be_written_is_an_error(run):
    assert run("sh", "-c", "apex-hooks params >/dev/full").returncode == 1


def test_every_command_has_help_with_examples(run):
    commands = re.findall(r"^  apex-hooks (\w+)", run("apex-hooks", "--help").stdout, re.M)
    assert {"estimate", "params"} <= set(commands)
    for command in commands:
        done = run("apex-hooks", command, "--help")
        assert done.returncode == 0
        assert "Examples:" in done.stdout


def test_version_and_unknown_commands(run):
    assert re.fullmatch(r"apex-hooks \d+\.\d+\.\d+\n", run("apex-hooks", "--version").stdout)
    assert run("apex-hooks").returncode == run("apex-hooks", "estimat").returncode == 2


def test_neither_libtorch_nor_mpi_is_loaded(run):
    libraries = re.findall(r"^\s*(lib\S+)", run("ldd", shutil.which("apex-hooks")).stdout, re.M)
    assert libraries
    assert not [name for name in libraries if name.startswith(("libtorch", "libc10", "libmpi"))]
