"""What torch.compile hides from the tap.

Each run of a compiled graph is held against the heavy operators that the graph has. That tells gradients from forward
work that is run again, and any shortfall is declared.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import torch
from torch.autograd import Function

from . import _core
from ._graph_text import Reading

attachments: set[_core.Attachment] = set()

EAGER_CONTROL_FLOW = {"CondAutogradOp", "SwitchAutogradOp", "MapAutogradOp", "WhileLoopAutogradOp"}

# For what runs in backward: a compiled function may call that, and Dynamo would try to compile the wrappers.
untraced: Any = torch.compiler.disable


class Graph:
    """A compiled graph, or a branch or a loop's body in one."""

    def __init__(self, text: Reading, *, trains: bool, hides_matmuls: bool = False, hides_recompute: bool = False):
        self.text = text
        self.for_tap = _core.CompiledGraph(trains, text.calls, text.forward_job_calls, text.copied_operands)
        self.hides_matmuls = hides_matmuls
        self.hides_recompute = hides_recompute

    def run(self, call: Callable[[], Any], inputs: Sequence[Any]) -> Any:
        originals = [inputs[place] for _, place in self.text.returned_copies]  # the call empties `inputs`
        with closing(_core.compiled_run(self.for_tap, [inputs[place] for place in self.text.copied_inputs])):
            result, seen = self.observe(call, inputs)
        if originals:
            _core.mark_conversions([result[place] for place, _ in self.text.returned_copies], originals)
        if self.hides_matmuls or seen < len(self.text.calls):
            declare("inductor::generated_kernel", "matmuls or attention inside torch.compile's own kernels")
        if self.hides_recompute:
            declare_hidden_recompute()
        return result

    def observe(self, call: Callable[[], Any], inputs: Sequence[Any]) -> tuple[Any, int]:
        return observe(call)


def is_counting() -> bool:
    return _core.operators_seen() is not None


def observe(call: Callable[[], Any]) -> tuple[Any, int]:
    """The call's result, and how many heavy operators the tap saw in it."""
    before = _core.operators_seen() or 0
    result = call()
    return result, (_core.operators_seen() or before) - before


def declare(uncounted: str, what: str) -> None:
    _core.mark_uncounted(uncounted)
    for attachment in tuple(attachments):
        attachment.missed(what)


def declare_hidden_recompute() -> None:
    declare("higher_order::recompute", "a backward whose recompute looks like gradients, as torch.cond's can")


def watch_eager_control_flow() -> None:
    for function in Function.__subclasses__():
        if function.__module__.startswith("torch._higher_order_ops") and function.__name__ in EAGER_CONTROL_FLOW:
            watch_eager_backward(function)


def watch_eager_backward(function: Any) -> None:
    """That of a branch or a loop runs its forward again, among the gradients and with nothing to tell them apart."""
    backward = function.backward

    @functools.wraps(backward)
    def run_watched(*arguments: Any) -> Any:
        result, seen = observe(lambda: backward(*arguments))
        if seen > 0:
            declare_hidden_recompute()
        return result

    function.backward = staticmethod(untraced(run_watched))


def watch_compiling() -> None:
    """A compiler times real matmuls to choose among them. Neither they nor its time belong to a step."""
    from torch._dynamo.callback import CallbackTrigger, callback_handler

    install_callbacks = callback_handler.install_callbacks

    # Registered callbacks would not do: torch.compiler.reset() drops them.
    @contextmanager
    def install_watched(trigger: CallbackTrigger, compile_id: str) -> Iterator[None]:
        with ExitStack() as scopes:
            if trigger in (CallbackTrigger.DYNAMO, CallbackTrigger.LAZY_BACKWARD):
                _core.watch_conversions()  # a graph's casts of weights have no autograd nodes to be traced by
                for attachment in tuple(attachments):
                    scopes.enter_context(closing(attachment.pause("compile")))
                scopes.enter_context(closing(_core.uncounting()))
            scopes.enter_context(install_callbacks(trigger, compile_id))
            yield

    callback_handler.install_callbacks = install_watched  # type: ignore[method-assign]
