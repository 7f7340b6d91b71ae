"""Checks a live training job, and logs its FLOPs and MFU.

hooks = apex_hooks.attach(model, log="run.jsonl")
for tokens in loader:
    loss = train_on(tokens)
    hooks.step(tokens=tokens.numel(), loss=loss)
"""

from . import _torch_check  # noqa: F401 (before anything loads the binding)
from ._build import VERSION as __version__
from ._core import CheckError
from ._estimate import Cost, Estimate, estimate
from ._flops import AttentionMask, FlopCount, GraphFlops, WorkScope, count_flops, mark_copy, register_formula
from ._hooks import Hooks, attach
from ._layout import Layout
from ._model import ParameterCounts, count_parameters
from ._shapes import ShapeCheck, verify_shapes

__all__ = [
    "AttentionMask",
    "CheckError",
    "Cost",
    "Estimate",
    "FlopCount",
    "GraphFlops",
    "Hooks",
    "Layout",
    "ParameterCounts",
    "ShapeCheck",
    "WorkScope",
    "__version__",
    "attach",
    "count_flops",
    "count_parameters",
    "estimate",
    "mark_copy",
    "register_formula",
    "verify_shapes",
]
