"""The estimates against counts read from reference models, and against published MFU."""

import csv
import json

import pytest


def rows(table):
    found = list(csv.DictReader(table.read_text().splitlines(), delimiter="\t"))
    assert found
    return found


@pytest.fixture
def estimate(run):
    def estimate(*arguments):
        done = run("apex-hooks", "estimate", *arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return estimate


def test_apex1_models(extra_data, estimate):
    for row in rows(extra_data / "apex1/expected.tsv"):
        got = estimate(extra_data / f"apex1/{row['name']}.yaml", "--seq-len", row["seq_len"])
        forward = got["forward"]
        counts = {
            "total_params": got["parameters"]["total"],
            "active_params": got["parameters"]["active"],
            "linear_flops": forward["linear"],
            "attention_flops_full": forward["attention"] + forward["masked"],
            "attention_flops_unmasked": forward["attention"],
            "elementwise_flops": forward["elementwise"],
        }
        assert counts == {column: int(row[column]) for column in counts}, row["name"]


def test_published_configs(extra_data, estimate, run):
    for row in rows(extra_data / "hf/expected.tsv"):
        config = extra_data / f"hf/{row['name']}.json"
        if row["how"] == "refuse":
            done = run("apex-hooks", "estimate", config)
            assert done.returncode == 1
            assert f'model_type is "{row["model_type"]}"' in done.stderr
            continue
        got = estimate(config, "--seq-len", 512)
        counts = {
            "total_params": got["parameters"]["total"],
            "active_params": got["parameters"]["active"],
            "linear_flops_512": got["forward"]["linear"],
            "attention_flops_512": got["forward"]["attention"] + got["forward"]["masked"],
        }
        assert counts == {column: int(row[column]) for column in counts}, row["name"]


def test_published_mfu(extra_data, estimate, tmp_path):
    for row in rows(extra_data / "published-mfu.tsv"):
        sizes = {"n_layer": "layers", "n_embd": "hidden", "n_head": "heads", "vocab_size": "vocab"}
        config = {"model_type": "gpt2"} | {key: int(row[column]) for key, column in sizes.items()}
        (tmp_path / "config.json").write_text(json.dumps(config))
        flags = [f"--{name.replace('_', '-')}={row[name]}" for name in ("seq_len", "devices", "peak_tflops")]
        got = estimate(tmp_path, *flags, "--tokens-per-second", row["tokens_per_second"])
        published = pytest.approx(float(row["mfu_full_attention"]), rel=float(row["relative_tolerance"]))
        assert got["mfu_full_attention"] == published, row["name"]


def test_gpu_table(extra_data, estimate, run, tmp_path):
    table = rows(extra_data / "gpu-peaks.tsv")
    listed = run("apex-hooks", "estimate", "--list-devices").stdout.splitlines()
    assert listed == [row["cuda_device_name"] for row in table]
    (tmp_path / "model.yaml").write_text("model:")
    for row in table:
        got = estimate("model.yaml", "--device", row["cuda_device_name"])
        assert got["peak_tflops"] == (pytest.approx(float(row["bf16"])) if row["bf16"] else None)
        assert got["memory"]["device"] == int(row["memory_gb"]) * 2**30
