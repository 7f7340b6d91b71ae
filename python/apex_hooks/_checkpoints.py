"""Tells the tap when torch.utils.checkpoint runs a block again.

The tap knows that by gradients being on, but a block may switch them off, and then its work looks like a gradient.
"""

import functools
from contextlib import closing
from typing import Any

from torch.utils import checkpoint

from . import _core
from ._compiled import untraced


def watch_checkpoints() -> None:
    reentrant: Any = checkpoint.CheckpointFunction
    recomputation: Any = checkpoint._recomputation_hook
    backward, enter, leave = reentrant.backward, recomputation.__enter__, recomputation.__exit__

    @functools.wraps(backward)
    def backward_watched(*arguments: Any) -> Any:
        with closing(_core.rerun()):
            return backward(*arguments)

    def enter_watched(self: Any) -> None:
        enter(self)
        self.apex_hooks_rerun = _core.rerun()

    def leave_watched(self: Any, *error: object) -> None:
        self.apex_hooks_rerun.close()
        leave(self, *error)

    reentrant.backward = staticmethod(untraced(backward_watched, recursive=False))
    recomputation.__enter__ = untraced(enter_watched, recursive=False)
    recomputation.__exit__ = untraced(leave_watched, recursive=False)
