"""What torch.distributed adds to a job: its ranks, FSDP's gathered weights, and losses that are spread over ranks."""

import math
import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor
from torch.utils.hooks import RemovableHandle

from . import _core
from ._layout import Layout, fsdp_modules, read_layout
from ._model import Model, local, named_parameters


def connect(model: Model, layout: Layout | None, process_group: dist.ProcessGroup | None) -> _core.Layout:
    """The layout, with the way to the other ranks. Without torch.distributed, that is MPI or nothing."""
    if not dist.is_initialized():
        if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE") != "1":
            raise _core.CheckError(
                "under torchrun, call attach() after torch.distributed.init_process_group(); "
                'if the ranks train unrelated models, pass group="self"'
            )
        return (layout or Layout())._declared

    group: Any = process_group or dist.group.WORLD
    if group == dist.GroupMember.NON_GROUP_MEMBER:
        raise _core.CheckError(f"rank {dist.get_rank()} is not in the process_group that it gave to attach()")
    declared = (layout or read_layout(model, dist.get_process_group_ranks(group)))._declared
    if dist.get_backend(group) == "mpi":  # it has no store
        return declared
    return declared.connected(group.get_group_store(), group.rank(), group.size(), dist.get_world_size())


def mark_gathered_weights(model: Model) -> list[RemovableHandle]:
    """FSDP gathers a weight into the same storage each time, so each is marked once, in its module's next forward."""

    def watch(path: str, module: nn.Module) -> RemovableHandle:
        shards = dict(named_parameters({path: module}))

        def mark(*_: object) -> None:
            handle.remove()
            for name, parameter in reversed(list(named_parameters({path: module}))):  # a tied weight's first name
                if parameter is not shards.get(name):
                    _core.mark_copy(local(parameter), name)

        handle = module.register_forward_pre_hook(torch.compiler.disable(mark))  # type: ignore[no-untyped-call]
        return handle

    return [watch(path, module) for path, module in fsdp_modules(model)]


def own_loss(loss: Any) -> Tensor | float | None:
    """A value whose mean over the ranks is the loss, without asking another rank. None if there is none."""
    if isinstance(loss, AsyncCollectiveTensor):
        return own_loss(loss.trigger_wait())  # type: ignore[no-untyped-call]
    if not isinstance(loss, DTensor):
        return loss if isinstance(loss, Tensor) else float(loss)

    spread = [(dim, placement) for dim, placement in enumerate(loss.placements) if not placement.is_replicate()]
    if not all(placement.is_partial("sum") or placement.is_partial("avg") for _, placement in spread):
        return None
    terms = math.prod(loss.device_mesh.size(dim) for dim, placement in spread if placement.is_partial("sum"))
    part = own_loss(loss._local_tensor)
    return part if terms == 1 or part is None else part * terms
