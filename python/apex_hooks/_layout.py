"""How a job spreads its model over ranks: as declared, or as read from its DTensors."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor

from . import _core
from ._model import Model, named_modules, named_parameters


class Layout:
    """For weights that a job shards by hand. `axes` gives each axis's size, outermost first.

    `coordinates` is this rank's place along each, where that does not follow from its rank.
    """

    def __init__(self, axes: Mapping[str, int] | None = None, coordinates: Sequence[int] = ()) -> None:
        sizes = list((axes or {}).items())
        places = zip(coordinates, sizes, strict=False)
        if coordinates and (len(coordinates) != len(sizes) or any(not 0 <= at < size for at, (_, size) in places)):
            raise ValueError(f"the coordinates {list(coordinates)} are no place on the axes {dict(sizes)}")
        self._declared = _core.Layout(sizes, list(coordinates))

    def split(self, glob: str, *axes: str) -> "Layout":
        """Ranks along `axes` hold different parts of the parameters that match `glob`."""
        for axis in axes:
            self._declared.split(glob, axis)
        return self

    def tie(self, name: str, other: str) -> "Layout":
        """The two names are one weight, of which several pipeline stages hold a copy."""
        self._declared.tie(name, other)
        return self

    def flat(self, glob: str, axis: str, members: int | Mapping[str, int]) -> "Layout":
        """The parameters that match are equal shards of a padded buffer of that many elements, or of those tensors."""
        self._declared.flat(glob, axis, [("", members)] if isinstance(members, int) else list(members.items()))
        return self

    def packed(self, glob: str, bits: int) -> "Layout":
        """The parameters that match store values of `bits` each, packed into a wider type."""
        self._declared.packed(glob, bits)
        return self


# The ranks that differ from this one along one dimension of a mesh, itself included.
Line = tuple[int, ...]

AXIS_BY_NAME = {
    "tensor": re.compile(r"e?tp|mp|tensor.*|model.*"),
    "data": re.compile(r".*dp.*|data.*|batch|replica.*|shard|ep|expert.*"),
    "context": re.compile(r"cp|context.*"),
    "pipeline": re.compile(r"pp|pipe.*"),
}


def ranks_along(mesh: Any, dims: Sequence[int]) -> Line:
    index = tuple(slice(None) if dim in dims else at for dim, at in enumerate(mesh.get_coordinate()))
    return tuple(mesh.mesh[index].flatten().tolist())


def axis_named(mesh: Any, dim: int) -> str | None:
    name = mesh.mesh_dim_names[dim].lower() if mesh.mesh_dim_names else ""
    return next((axis for axis, pattern in AXIS_BY_NAME.items() if pattern.fullmatch(name)), None)


@dataclass(frozen=True)
class Spread:
    """Where the parts of one DTensor are."""

    mesh: Any
    split_dims: tuple[int, ...]
    is_under_fsdp: bool

    def lines(self) -> list[tuple[str, Line]]:
        """The lines that the layout needs axes for."""
        # FSDP puts its own dimensions first: any that it replicates along, then the one that it shards along.
        fsdp_dims = min(self.split_dims, default=self.mesh.ndim) + 1 if self.is_under_fsdp else 0
        dims = range(self.mesh.ndim)
        axes = [axis_named(self.mesh, dim) or ("data" if dim < fsdp_dims else "tensor") for dim in dims]
        root = self.mesh._get_root_mesh()
        root_axes = [axis_named(root, dim) for dim in range(root.ndim)]
        # FSDP's dimension may be data and context flattened into one, and only the root mesh tells them apart.
        same_context = set(ranks_along(root, [dim for dim, axis in enumerate(root_axes) if axis != "context"]))
        shards = ranks_along(self.mesh, [dim for dim in self.split_dims if axes[dim] in ("data", "context")])
        return [
            ("shard", tuple(rank for rank in shards if rank in same_context)),
            ("tensor", ranks_along(self.mesh, [dim for dim in dims if axes[dim] == "tensor"])),
            *(
                (wanted, ranks_along(root, [dim for dim, axis in enumerate(root_axes) if axis == wanted]))
                for wanted in ("context", "pipeline")
            ),
        ]


def spread_of(parameter: Tensor, is_under_fsdp: bool) -> Spread | None:
    sharding: Any = parameter if isinstance(parameter, DTensor) else getattr(parameter, "_st_info", None)
    if sharding is None or sharding.device_mesh is None or sharding.device_mesh.get_coordinate() is None:
        return None
    split_dims = tuple(dim for dim, placement in enumerate(sharding.placements) if not placement.is_replicate())
    return Spread(sharding.device_mesh, split_dims, is_under_fsdp)


def fsdp_modules(model: Model) -> list[tuple[str, Any]]:
    return [(path, module) for path, module in named_modules(model) if isinstance(module, FSDPModule)]


def reshard(model: Model) -> None:
    """FSDP leaves gathered weights in place of some shards after a forward. Freeing them involves no other rank."""
    for _, module in fsdp_modules(model):
        module.reshard()


def data_coordinate(rank: int, lines: Sequence[Line]) -> int:
    """A mesh numbers ranks like the elements of an array. This is the number that is left without those dimensions."""
    for stride, size in sorted(((line[1] - line[0], len(line)) for line in lines if line[1] > line[0]), reverse=True):
        rank = rank // (stride * size) * stride + rank % stride
    return rank


def read_layout(model: Model, ranks: Sequence[int]) -> Layout:
    """`ranks` are those of the job, in the numbers that meshes use."""
    under_fsdp = {id(parameter) for _, module in fsdp_modules(model) for parameter in module.parameters()}
    names: dict[Spread, list[str]] = {}
    for name, parameter in named_parameters(model):
        if spread := spread_of(parameter, id(parameter) in under_fsdp):
            names.setdefault(spread, []).append(name)

    rank = dist.get_rank()
    lines: dict[str, Line] = {}
    for axis, line in (found for spread in names for found in spread.lines()):
        if len(line) > len(lines.get(axis, (rank,))) and set(line) <= set(ranks):
            lines[axis] = line
    replicas = max(len(ranks) // math.prod(map(len, lines.values())), 1)
    own_numbers = [tuple(ranks.index(member) for member in line) for line in lines.values()]
    places = {"data": (replicas, data_coordinate(ranks.index(rank), own_numbers) % replicas)}
    if replicas == 1 and "shard" in lines:
        lines["data"] = lines.pop("shard")
    places |= {axis: (len(line), line.index(rank)) for axis, line in lines.items()}
    axes = [axis for axis in ("pipeline", "data", "shard", "context", "tensor") if places.get(axis, (1,))[0] > 1]
    layout = Layout({axis: places[axis][0] for axis in axes}, [places[axis][1] for axis in axes])

    for spread, members in names.items():
        holders = set(ranks_along(spread.mesh, spread.split_dims))
        split = [axis for axis, line in lines.items() if set(line) <= holders]
        if math.prod(len(lines[axis]) for axis in split) != len(holders):
            raise _core.CheckError(
                f"{members[0]} is split over ranks {sorted(holders)}, which is not along whole axes of {lines}. "
                "Declare how the model is spread, with attach(model, layout=apex_hooks.Layout(...))"
            )
        for name in members:
            layout.split(re.sub(r"([*?[\\])", r"\\\1", name), *split)
    return layout
