"""What the tests of train share."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

CONFIGS = Path(__file__).parents[2] / "examples/train/configs"

# The tiny model, for 16 sequences of 64 tokens. A token meets this many weights in matmuls:
WINDOWED = 2 * 64 * 64 + 2 * 64 * 32
LATENT = 64 * 16 + 2 * 16 * 32 + 64 * 24 + 24 * 64 + 64 * 16 + 64 * 32 + 64 * 64
FFN = 3 * 64 * 128
ROUTER = 64 * 4
SKIP_GATE = 64 * 16 + 16
WEIGHTS = 5 * WINDOWED + LATENT + 3 * FFN + 3 * (ROUTER + 3 * FFN) + 6 * SKIP_GATE + 5 * 64 * 1000
# A query and a key cost this much over 4 heads, in the 5 windowed layers and the latent one:
PER_PAIR = 2 * 4 * (5 * (16 + 16) + (24 + 16))

TOKENS = 16 * 64
FORWARD = 2 * WEIGHTS * TOKENS + 16 * PER_PAIR * (64 * 65 // 2)
MASKED = 3 * 16 * PER_PAIR * (64 * 63 // 2)
PARAMETERS = {"total": 844_038, "trainable": 844_038, "active": 696_582, "idle": 147_456}


@dataclass
class Job:
    stdout: str
    losses: list[str]
    log: list[dict]

    def all(self, kind):
        return [record for record in self.log if record["type"] == kind]

    def one(self, kind):
        (record,) = self.all(kind)
        return record

    @property
    def first_step(self):
        return self.all("step")[0]

    @property
    def counts(self):
        return {key: self.one("parameters")[key] for key in PARAMETERS}

    @property
    def complaints(self):
        """Warnings and events, apart from those that depend on how crowded the machine is."""
        checks = [check for check in self.all("check") if check["status"] != "pass" and check["name"] != "cores"]
        return checks + [event for event in self.all("event") if event["kind"] not in ("slowdown", "straggler")]

    def assert_counts_of_tiny_model(self):
        flops = self.first_step["flops"]
        assert self.counts == PARAMETERS
        assert self.first_step["tokens"] == TOKENS
        assert (flops["forward"], flops["model"], flops["masked"]) == (FORWARD, 3 * FORWARD, MASKED)

    def assert_trains_like(self, other, within):
        expected = pytest.approx([float(loss) for loss in other.losses], abs=within)
        assert [float(loss) for loss in self.losses] == expected
        if self.log:
            assert [step["loss"] for step in self.all("step")] == expected


def write_config(folder, **sections):
    """A config file with these sections. JSON is YAML too."""
    file = folder / "model.yaml"
    file.write_text(json.dumps(sections))
    return file
