"""attach(), and the handle that it returns."""

import json
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, SupportsFloat, SupportsInt

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from . import _compiled, _core
from ._layout import Layout, reshard
from ._model import Experts, Holdings, Model, Optimizers, ParameterCounts, local, watch_modules
from ._ranks import connect, mark_gathered_weights, own_loss
from ._shapes import Device, Probe, Shapes, as_device, run_probe
from ._watch import watch_torch

Option = str | os.PathLike[str] | float | Sequence[str] | None

# A process cannot tell the end of its script from sys.exit(1), after which other ranks may be waiting for it.
PATIENCE_WITHOUT_FINISH = 10.0


def flags_for(options: Mapping[str, Option]) -> list[str]:
    flags = [] if os.environ.get("APEX_HOOKS") else ["--apex-hooks"]
    for name, value in options.items():
        flag = "--apex-" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            text = ",".join(value) if isinstance(value, list | tuple | set) else value
            flags += [flag, os.fspath(text) if isinstance(text, os.PathLike) else str(text)]
    return flags


def end(attachment: _core.Attachment, patience: float | None) -> None:
    _compiled.attachments.discard(attachment)
    attachment.finish(patience)


def end_unasked(attachment: _core.Attachment, timeout: float) -> None:
    has_crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    end(attachment, 0 if has_crashed else min(timeout, PATIENCE_WITHOUT_FINISH))


class Hooks:
    """What attach() returns. It finishes at finish(), at the end of its `with` block, or when it is dropped."""

    def __init__(
        self, model: Model, experts: Experts, optimizer: Optimizers, options: _core.Options, layout: _core.Layout
    ) -> None:
        self._enabled = options.enabled
        self._model: Model = model if self._enabled else {}
        self._holdings = Holdings()
        self._attachment = _core.Attachment(self._holdings.contents(self._model, experts, optimizer), options, layout)
        self._address = self._attachment.address()
        self._parameters = ParameterCounts(*self._attachment.parameters())
        self._marks: list[RemovableHandle] = mark_gathered_weights(self._model)
        self._watched = watch_modules(self._model, self._attachment.forget)
        self._finalizer = weakref.finalize(self, end_unasked, self._attachment, options.timeout)
        _compiled.attachments.add(self._attachment)

    def __bool__(self) -> bool:
        return self._enabled

    def __enter__(self) -> "Hooks":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        has_failed = error is not None and not (isinstance(error, SystemExit) and not error.code)
        self._end(0 if has_failed else None)

    # Collective: every rank makes these calls, in the same order, and all raise the same CheckError if one fails.

    def verify_shapes(self, dims: Mapping[str, int], probe: Probe) -> Shapes:
        """Runs `probe` on the live model, leaving no trace. Returns the shapes that it showed."""
        return run_probe(self._attachment.verify_shapes, self._model, dims, probe)

    def verify_batch(self, batch: Tensor) -> None:
        """Warns if all the ranks that should see different tokens have the same first batch."""
        if not isinstance(batch, Tensor):
            raise TypeError(f"the batch must be one tensor, such as its token ids; got {type(batch).__name__}")
        self._attachment.verify_batch(local(batch))

    def rebind(self, model: Model | None = None, *, experts: Experts = (), optimizer: Optimizers = ()) -> None:
        """Checks and counts again, after weights were replaced or moved.

        The declared experts stay unless others are given. Only optimizers that are given here are checked.
        """
        if not self._enabled:
            return
        self._use(self._model if model is None else model)
        self._attachment.rebind(self._holdings.contents(self._model, experts, optimizer))
        self._parameters = ParameterCounts(*self._attachment.parameters())

    # These never wait for another rank.

    _own_loss = staticmethod(own_loss)

    if TYPE_CHECKING:  # the method itself is native

        def step(
            self,
            *,
            tokens: SupportsInt | None = None,
            samples: SupportsInt | None = None,
            loss: Tensor | SupportsFloat | None = None,
        ) -> None:
            """Closes a step. `tokens` and `samples` are what this rank processed."""

    def log(self, name: str, value: SupportsFloat) -> None:
        """Adds a figure of the job's own, such as its learning rate, to the open step."""
        self._attachment.log(name, float(value))

    def expect(
        self, name: str, tensor: Tensor, pattern: str, *, dtype: torch.dtype | None = None, device: Device = None
    ) -> None:
        """A shape check inside a real step. A mismatch is an event."""
        self._attachment.expect(name, tensor, pattern, dtype, as_device(device))

    @contextmanager
    def pause(self, name: str) -> Iterator[None]:
        """The whole process's time and FLOPs inside the block are booked under `name`, and stay out of the step."""
        with closing(self._attachment.pause(name)):
            yield

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Names a part of the step that is not compute, such as "data"."""
        with closing(self._attachment.phase(name)):
            yield

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Marks time spent waiting for other ranks."""
        with closing(self._attachment.waiting()):
            yield

    def parameters(self) -> ParameterCounts:
        """The whole model's counts, the same on every rank."""
        return self._parameters

    def finish(self) -> None:
        """Collects what the ranks still hold, giving up after `timeout` of silence, and writes the summary."""
        self._end(None)

    def _use(self, model: Model) -> None:
        for mark in self._marks:
            mark.remove()
        reshard(model)
        self._model, self._marks = model, mark_gathered_weights(model)
        self._watched = watch_modules(model, self._attachment.forget)

    def _end(self, patience: float | None) -> None:
        self._finalizer.detach()
        end(self._attachment, patience)
        self._use({})
        self._enabled, self._holdings = False, Holdings()


Hooks.step = _core.Attachment.step_method(Hooks)  # type: ignore[method-assign]


def attach(
    model: Model,
    *,
    enabled: bool = True,
    layout: Layout | None = None,
    process_group: dist.ProcessGroup | None = None,
    experts: Experts = (),
    optimizer: Optimizers = (),
    compare: Mapping[str, object] | None = None,
    own_checks: Mapping[str, Callable[[], str | None]] | None = None,
    callbacks: Sequence[Callable[[dict[str, Any]], object]] = (),
    **options: Option,
) -> Hooks:
    """Collective. Runs the start-up checks, counts the parameters and starts counting FLOPs.

    Args:
        model: a module, or a dict of modules and tensors. Attach after it is wrapped or sharded.
        enabled: if false, the hooks are inert.
        layout: for weights that are sharded by hand. That of DTensors is read from them.
        process_group: the ranks that train this model, if not all do.
        experts: (glob, active, of), or a list of those.
        optimizer: start-up checks that every trainable parameter is in one of these.
        compare: values that must be the same on every rank.
        own_checks: start-up checks by name. Each runs on every rank, and returns what is wrong there, or None.
        callbacks: each is called with every record, on rank 0, on a thread of its own.
        options: the --apex-* options, such as log="run.jsonl" or first_step=1001.
    """
    settings = _core.Options(flags_for(options))
    settings.enabled &= enabled
    settings.quiet &= options.get("quiet") is not False  # no flag says that
    settings.compare = {name: str(value) for name, value in (compare or {}).items()}
    for name, check in (own_checks or {}).items():
        settings.add_check(name, check)
    for callback in callbacks:
        settings.add_callback(reading_json(callback))

    if settings.enabled:
        watch_torch()
        reshard(model)
    has_ranks = settings.enabled and not settings.alone
    connected = connect(model, layout, process_group) if has_ranks else (layout or Layout())._declared
    return Hooks(model, experts, optimizer, settings, connected)


def reading_json(callback: Callable[[dict[str, Any]], object]) -> Callable[[str], None]:
    def call(line: str) -> None:
        callback(json.loads(line))

    return call
