"""The modules and tensors of what trains, under the names that they have without wrappers."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from . import _core

Model = nn.Module | Mapping[str, nn.Module | Tensor]
Experts = tuple[str, int, int] | Sequence[tuple[str, int, int]]
Optimizers = torch.optim.Optimizer | Sequence[torch.optim.Optimizer]

WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")


@dataclass(frozen=True)
class ParameterCounts:
    total: int
    trainable: int
    active: int
    idle: int


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def parts_of(model: Model) -> Mapping[str, nn.Module | Tensor]:
    parts = {"": model} if isinstance(model, nn.Module) else model
    if not isinstance(parts, Mapping) or not all(isinstance(part, nn.Module | Tensor) for part in parts.values()):
        raise TypeError(f"the model must be an nn.Module, or a dict of modules and tensors; got {type(model).__name__}")
    return parts


def named_modules(model: Model) -> Iterator[tuple[str, nn.Module]]:
    seen = set()

    def walk(path: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
        if id(module) in seen:
            return
        seen.add(id(module))
        yield path, module
        is_wrapper = isinstance(module, DistributedDataParallel | nn.DataParallel)
        for name, child in module.named_children():
            yield from walk(path if is_wrapper or name in WRAPPED else joined(path, name), child)

    for name, part in parts_of(model).items():
        if isinstance(part, nn.Module):
            yield from walk(name, part)


def named_parameters(model: Model) -> Iterator[tuple[str, Tensor]]:
    for path, module in named_modules(model):
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            if isinstance(parameter, nn.UninitializedParameter):
                raise _core.CheckError(f"{joined(path, name)} is lazy, and has no shape yet: run the model once first")
            yield joined(path, name), parameter
    yield from ((name, part) for name, part in parts_of(model).items() if isinstance(part, Tensor))


def named_buffers(model: Model) -> Iterator[tuple[str, Tensor]]:
    for path, module in named_modules(model):
        yield from ((joined(path, name), buffer) for name, buffer in module.named_buffers(recurse=False))


def watch_modules(model: Model, freed: Callable[[str], None]) -> list[weakref.ref[nn.Module]]:
    """While the result lives, `freed` is told the path of each module with parameters of its own that goes."""

    def watch(path: str, module: nn.Module) -> weakref.ref[nn.Module]:
        return weakref.ref(module, lambda _: freed(path))

    return [watch(path, module) for path, module in named_modules(model) if list(module.parameters(recurse=False))]


def local(tensor: Tensor) -> Tensor:
    """What this rank holds of a DTensor, or the one tensor inside another wrapper."""
    wrapper: Any = tensor
    if not is_traceable_wrapper_subclass(tensor):
        return tensor
    members = (getattr(wrapper, name) for name in wrapper.__tensor_flatten__()[0])
    inner = [member for member in members if isinstance(member, Tensor)]
    return local(inner[0]) if len(inner) == 1 else tensor


def listed(experts: Experts) -> list[tuple[str, int, int]]:
    given: Any = experts
    return [given] if given and isinstance(given[0], str) else list(given)


class Holdings:
    """Turns a model into what the library reads: plain tensors, of this rank's elements."""

    def __init__(self) -> None:
        self.stand_ins: list[Tensor] = []  # the library takes a tensor that is gone for a weight that was replaced

    def contents(self, model: Model, experts: Experts = (), optimizer: Optimizers = ()) -> _core.Contents:
        optimizers = optimizer if isinstance(optimizer, Sequence) else [optimizer]
        stand_ins: dict[int, Tensor] = {}

        def plain(tensor: Tensor) -> Tensor:
            # DDP keeps DTensors as plain parameters with `_st_info`, and makes those anew in each forward.
            if id(tensor) not in stand_ins and (local(tensor) is not tensor or hasattr(tensor, "_st_info")):
                stand_ins[id(tensor)] = local(tensor).detach().requires_grad_(tensor.requires_grad)
            return stand_ins.get(id(tensor), tensor)

        parameters = [(name, plain(parameter)) for name, parameter in named_parameters(model)]
        buffers = [(name, local(buffer)) for name, buffer in named_buffers(model)]
        groups = [group for each in optimizers for group in each.param_groups]
        optimized = [plain(parameter) for group in groups for parameter in group["params"]]
        self.stand_ins = list(stand_ins.values())
        return _core.Contents(parameters, buffers, listed(experts), optimized if optimizers else None)


def count_parameters(model: Model, *, experts: Experts = ()) -> ParameterCounts:
    """The parameters of one process's model. A tensor with several names counts once, and a DTensor counts whole.

    `experts` is (glob, active, of): the parameters that match are routed experts, and a token uses `active` of `of`.
    """
    wholes: dict[int, Tensor] = {}

    def whole(tensor: Tensor) -> Tensor:
        if local(tensor) is tensor:
            return tensor
        shape_alone = torch.empty(tensor.shape, device="meta", requires_grad=tensor.requires_grad)
        return wholes.setdefault(id(tensor), shape_alone)

    parameters = [(name, whole(parameter)) for name, parameter in named_parameters(model)]
    return ParameterCounts(*_core.count_parameters(_core.Contents(parameters, [], listed(experts), None)))
