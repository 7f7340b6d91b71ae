"""Counting the FLOPs of the operators that really run."""

import operator
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Literal

from torch import Tensor

from . import _core
from ._model import local
from ._watch import watch_torch


class FlopCount:
    """What has run so far inside `with count_flops()`. Each FLOP is in just one of the first four."""

    def __init__(self) -> None:
        self._meter: _core.Meter | None = _core.Meter()
        self._sums = [0] * 5
        self._uncounted: dict[str, int] = {}

    def _read(self) -> list[int]:
        if self._meter is not None:
            *more, self._uncounted = self._meter.take()
            self._sums = list(map(operator.add, self._sums, more))
        return self._sums

    @property
    def forward(self) -> int:
        return self._read()[0]

    @property
    def backward(self) -> int:
        return self._read()[1]

    @property
    def recompute(self) -> int:
        """Forward work run again inside backward."""
        return self._read()[2]

    @property
    def masked(self) -> int:
        """The part of the attention square that a mask removes, forward and backward."""
        return self._read()[3]

    @property
    def no_grad(self) -> int:
        """The part of `forward` that ran without gradients."""
        return max(self._read()[4], 0)

    @property
    def model(self) -> int:
        return self.forward + self.backward

    @property
    def uncounted(self) -> dict[str, int]:
        """Calls of heavy operators and kernels that have no formula, by name."""
        self._read()
        return self._uncounted

    def __repr__(self) -> str:
        names = ("forward", "backward", "recompute", "masked", "no_grad", "uncounted")
        return f"FlopCount({', '.join(f'{name}={getattr(self, name)}' for name in names)})"


@contextmanager
def count_flops() -> Iterator[FlopCount]:
    """Counts what the whole process runs inside the block, on any thread."""
    watch_torch()
    count = FlopCount()
    try:
        yield count
    finally:
        count._read()
        count._meter = None


@contextmanager
def AttentionMask(*, causal: bool = False, window: int = 0) -> Iterator[None]:
    """Inside the block, this thread's attention has that mask. `window` is how many keys a query sees; 0 for all."""
    with closing(_core.attention_mask(causal, window)):
        yield


@contextmanager
def WorkScope(work: Literal["split", "replicated"]) -> Iterator[None]:
    """Says whether the ranks along the `tensor` axis each do a part of the block's work, or all do the same."""
    if work not in ("split", "replicated"):
        raise ValueError(f"work is {work!r}; it must be 'split' or 'replicated'")
    with closing(_core.work_scope(work == "split")):
        yield


class GraphFlops:
    """The FLOPs of a CUDA graph. `capture` is run here, and its work is counted at each `replayed()`."""

    def __init__(self, capture: Callable[[], object]) -> None:
        self._flops = _core.GraphFlops(capture)

    def replayed(self) -> None:
        self._flops.replayed()


def register_formula(op: str, formula: Callable[..., int]) -> None:
    """Gives the FLOPs of the operator "ns::op". `formula` is called with all its arguments, in schema order."""
    _core.register_formula(op, lambda arguments: formula(*arguments))


def mark_copy(copy: Tensor, parameter: str) -> None:
    """Says that `copy`, a gathered or converted weight, stands for the parameter of that name."""
    _core.mark_copy(local(copy), parameter)
