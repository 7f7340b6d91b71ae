"""Parameters and FLOPs from a model's config."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from . import _core


class HuggingFaceConfig(Protocol):
    def to_json_string(self, use_diff: bool) -> str: ...


@dataclass(frozen=True)
class Cost:
    """FLOPs are for one batch, and are those that a live job logs under the same names."""

    parameters: int
    active: int
    forward: int
    model: int
    masked: int


@dataclass(frozen=True)
class Estimate(Cost):
    components: dict[str, Cost]


def estimate(
    config: str | os.PathLike[str] | HuggingFaceConfig, *, sequences: int = 1, seq_len: int = 2048
) -> Estimate:
    """`config` is an APEX-1 YAML file, a Hugging Face config.json, a model's folder, or a `transformers` config."""
    if sequences < 1 or seq_len < 1:
        raise ValueError(f"sequences and seq_len must be at least 1, and are {sequences} and {seq_len}")
    if not isinstance(config, str | os.PathLike):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(config.to_json_string(use_diff=False), encoding="utf-8")
            return estimate(folder, sequences=sequences, seq_len=seq_len)
    total, components = _core.estimate(os.fspath(config), sequences, seq_len)
    return Estimate(*total, {name: Cost(*figures) for name, figures in components.items()})
