"""apex-hooks params, against the arithmetic and the output of calc_transformer_params.py."""

import json
import math
import random

import pytest


def abbreviated(count):
    power = int(math.log(count, 1000))
    return f"{round(count / 1000**power, 2)} {' KMBTPE'[power]}".strip()


def test_worked_example(run):
    assert run("apex-hooks", "params", "-l", 12, "-hs", 768, "--moe", "-e", 512).stdout.splitlines()[:5] == [
        "Embedding parameters: 78.64 M",
        "Attention parameters: 28.31 M",
        "FFN parameters: 28.99 B",
        "Gating parameters: 4.72 M",
        "Total Params in the Model: 29.1 B",
    ]


def test_defaults(run):
    assert run("apex-hooks", "params").stdout.splitlines() == [
        "Embedding parameters: 629.15 M",
        "Attention parameters: 6.64 B",
        "FFN parameters: 13.29 B",
        "Total Params in the Model: 20.58 B",
    ]


def test_drawn_sizes(run):
    rng = random.Random(1)
    for _ in range(100):
        v, h, s, n = (rng.randint(1, 10 ** rng.randint(1, 5)) for _ in range(4))
        e, ei, nl = rng.randint(2, 64), rng.randint(1, 5), rng.randint(2, 3)
        ff, kv = rng.choice([4, 3.5, 2.6875]), rng.choice([1.0, 0.25, 0.125])
        tied, moe = rng.random() < 0.5, rng.random() < 0.5
        flags = f"-v {v} -hs {h} -s {s} -l {n} -e {e} -ei {ei} -nl {nl} -ff {ff} -kv {kv} -t 2".split()
        flags += ["--tied-embeddings"] * tied + ["--moe"] * moe

        sparse, ffn = n / ei * moe, nl * ff * h * h
        parts = {
            "Embedding": h * v * (1 if tied else 2),
            "Attention": 2 * (1 + kv) * n * h * h,
            "FFN": ffn * sparse * e + ffn * (n - sparse),
        } | ({"Gating": sparse * h * e} if moe else {})
        total = sum(parts.values()) + h * s + 13 * n * h
        lines = [f"{name} parameters: {abbreviated(count)}" for name, count in parts.items()]
        lines.append(f"Total Params in the Model: {abbreviated(total)}")
        assert run("apex-hooks", "params", *flags).stdout.splitlines()[: len(lines)] == lines, flags

        counts = json.loads(run("apex-hooks", "params", *flags, "--json").stdout)
        assert counts["total"] == pytest.approx(total, rel=1e-14, abs=0.51)
        assert counts["active"] == pytest.approx(total - ffn * sparse * (e - 2), rel=1e-12, abs=0.51)


@pytest.mark.parametrize("flags", ["--hidden-size 768 --num-layers=12", "-hs=768 -l12", "--hidden 768 --num-l 12"])
def test_flags_are_spelt_as_argparse_allows(run, flags):
    assert "Attention parameters: 28.31 M" in run("apex-hooks", "params", *flags.split()).stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-hs 0", "--hidden-size"),
        ("-l -3", "--num-layers"),
        ("-l 1.5", "--num-layers"),
        ("-ff nan", "--ffn-expansion-factor"),
        ("-ff 1e300", "1000 E"),
        ("--moe -ei 0", "--expert-interval"),
        ("--moe -e 2 -t 3", "--topk"),
    ],
)
def test_wrong_calls(run, flags, cause):
    done = run("apex-hooks", "params", *flags.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
