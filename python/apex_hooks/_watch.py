"""Wraps the parts of torch that know what the tap cannot see."""

import functools

from ._checkpoints import watch_checkpoints
from ._compiled import watch_compiling, watch_eager_control_flow


@functools.cache
def watch_torch() -> None:
    from . import _back_ends  # it loads the compiler, which takes a second

    watch_checkpoints()
    watch_compiling()
    watch_eager_control_flow()
    _back_ends.watch_inductor()
    _back_ends.watch_other_back_ends()
    _back_ends.watch_compiled_autograd()
