"""Wraps the parts of torch that know what the tap cannot see."""

import functools

from ._checkpoints import watch_checkpoints
from ._compiled import watch_compiling, watch_eager_control_flow


@functools.cache
def watch_torch() -> None:
    from ._back_ends import watch_inductor, watch_other_back_ends  # it loads the compiler, which takes a second

    watch_checkpoints()
    watch_compiling()
    watch_eager_control_flow()
    watch_inductor()
    watch_other_back_ends()
