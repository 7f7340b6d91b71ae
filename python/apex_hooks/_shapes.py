"""Checking the shapes that the live model really produces."""

import random
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from . import _core
from ._layout import reshard
from ._model import Holdings, Model, named_modules, named_parameters

Device = torch.device | str | None
Shapes = dict[str, tuple[int, ...]]


def as_device(device: Device) -> torch.device | None:
    return None if device is None else torch.device(device)


class ShapeCheck:
    """What a probe shows its tensors to. It collects every mismatch, so that they are reported together."""

    def __init__(self, check: _core.ShapeCheck) -> None:
        self._check: _core.ShapeCheck | None = check

    def _open(self) -> _core.ShapeCheck:
        if self._check is None:
            raise RuntimeError("this check's probe has ended")
        return self._check

    def expect(
        self,
        name: str,
        tensor: Tensor | Sequence[Tensor],
        pattern: str,
        *,
        dtype: torch.dtype | None = None,
        device: Device = None,
    ) -> None:
        """`pattern` is such as "batch seq vocab". A new name binds to the first size that it meets."""
        if not isinstance(tensor, Tensor | Sequence):
            raise TypeError(f"{name} must be a tensor or a list of tensors; got {type(tensor).__name__}")
        shown = tensor if isinstance(tensor, Tensor) else list(tensor)
        self._open().expect(name, shown, pattern, dtype, as_device(device))

    def expect_decoder(
        self,
        tokens: Tensor,
        *,
        logits: Tensor | None = None,
        hidden_states: Tensor | None = None,
        spec_logits: Sequence[Tensor] = (),
        caches: Sequence[Sequence[Tensor]] = (),
        first_layer: int = 0,
    ) -> None:
        """Checks what a decoder returned for `tokens` against the `model_config` that attach() was given."""
        by_layer = [list(cache) for cache in caches]
        self._open().expect_decoder(tokens, logits, hidden_states, list(spec_logits), by_layer, first_layer)


Probe = Callable[[ShapeCheck], object]
CoreProbe = Callable[[_core.ShapeCheck], str | None]


def members_of(container: Any) -> list[Any]:
    return [*container.keys(), *container.values()] if isinstance(container, dict) else list(container)


def save_container(container: Any, restorers: ExitStack) -> None:
    members = members_of(container)
    items = dict(container.items()) if isinstance(container, dict) else members

    def refill() -> None:
        # One that is as it was is left alone: it may be frozen, as a diffusers model's config is.
        if list(map(id, members_of(container))) != list(map(id, members)):
            container.clear()
            container.extend(items) if isinstance(container, list) else container.update(items)

    restorers.callback(refill)


def save_module(module: nn.Module, restorers: ExitStack) -> None:
    save_container(vars(module), restorers)
    for name, member in vars(module).items():
        # Wrappers add hooks in their first forward, and count on them afterwards.
        if isinstance(member, dict | list | set) and "hooks" not in name:
            save_container(member, restorers)


@contextmanager
def leaving_no_trace(model: Model) -> Iterator[None]:
    """Puts back what lives in Python. The library puts back the tensors' values and LibTorch's generators."""
    with ExitStack() as restorers:
        reshard(model)
        restorers.callback(random.setstate, random.getstate())
        if numpy_random := sys.modules.get("numpy.random"):
            restorers.callback(numpy_random.set_state, numpy_random.get_state())
        for _, module in named_modules(model):
            save_module(module, restorers)
            if isinstance(module, DistributedDataParallel):
                restorers.enter_context(module.no_sync())
        for parameter in {id(parameter): parameter for _, parameter in named_parameters(model)}.values():
            if parameter.is_leaf:
                restorers.callback(setattr, parameter, "grad", parameter.grad)
                parameter.grad = None
        restorers.callback(reshard, model)
        yield


def run_probe(
    verify: Callable[[_core.Contents, dict[str, int], CoreProbe], dict[str, list[int]]],
    model: Model,
    dims: Mapping[str, int],
    probe: Probe,
) -> Shapes:
    causes: list[BaseException] = []

    def run(core_check: _core.ShapeCheck) -> str | None:
        check = ShapeCheck(core_check)
        try:
            probe(check)
        except BaseException as error:
            causes.append(error)
            return "".join(traceback.format_exception_only(error)).strip()
        finally:
            check._check = None
        return None

    with leaving_no_trace(model):
        try:
            shapes = verify(Holdings().contents(model), dict(dims), run)
        except _core.CheckError as error:
            if causes and not isinstance(causes[0], Exception):
                raise causes[0] from None
            raise error from (causes[0] if causes else None)
    return {name: tuple(sizes) for name, sizes in shapes.items()}


def verify_shapes(model: Model, dims: Mapping[str, int], probe: Probe) -> Shapes:
    """Runs `probe` on the live model, leaving no trace. Returns the shapes that it showed, or raises CheckError."""
    return run_probe(_core.verify_shapes, model, dims, probe)
