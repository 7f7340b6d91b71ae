"""What torch.compile hides from the tap.

Inductor leaves most matmuls to LibTorch, where they are seen. Each run of a compiled graph is held against the heavy
operators that the graph has: a replayed CUDA graph is booked as when it was first run, and any other shortfall is
declared.
"""

import functools
import inspect
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from torch.autograd import Function

from . import _core
from ._graph_text import Reading, has_own_matmuls, read_graph

attachments: set[_core.Attachment] = set()

EAGER_CONTROL_FLOW = {"CondAutogradOp", "SwitchAutogradOp", "MapAutogradOp", "WhileLoopAutogradOp"}


class Graph:
    """One of Inductor's compiled graphs."""

    def __init__(self, compiled: Any) -> None:
        text = self.text = read_graph(compiled.inductor_post_grad_graph_str)
        self.has_own_kernels = has_own_matmuls(compiled.inductor_post_grad_graph_str, compiled.source_code)
        trains = not compiled.fx_kwargs.get("is_inference")
        self.for_tap = for_tap(text, trains)
        unwatched = [part for name, part in text.parts.items() if not watch_part(compiled, name, part, trains)]
        runs_forward_work = any(part.has_forward_work() for part in unwatched)
        self.has_hidden_recompute = runs_forward_work and compiled.fx_kwargs.get("is_backward")
        self.is_replayed = compiled.cudagraph_info is not None
        self.first_runs: dict[tuple[int, ...], tuple[_core.GraphFlops, int]] = {}

    def run(self, call: Callable[[], Any], inputs: Sequence[Any]) -> Any:
        originals = [inputs[place] for _, place in self.text.returned_copies]  # the call empties `inputs`
        with closing(_core.compiled_run(self.for_tap, [inputs[place] for place in self.text.copied_inputs])):
            result, seen = self.replay(call, inputs) if self.is_replayed else observe(call)
        if originals:
            _core.mark_conversions([result[place] for place, _ in self.text.returned_copies], originals)
        if self.has_own_kernels or seen < len(self.text.calls):
            declare_own_kernels()
        if self.has_hidden_recompute:
            declare_hidden_recompute()
        return result

    def replay(self, call: Callable[[], Any], inputs: Sequence[Any]) -> tuple[Any, int]:
        sizes = tuple(item for item in inputs if isinstance(item, int))  # there is a CUDA graph for each
        if sizes in self.first_runs:
            result, seen = observe(call)
            if seen > 0:
                return result, seen
        else:
            outcomes: list[tuple[Any, int]] = []
            flops = _core.GraphFlops(lambda: outcomes.append(observe(call)))
            result, seen = outcomes.pop()
            self.first_runs[sizes] = flops, seen
        flops, seen = self.first_runs[sizes]
        flops.replayed()
        return result, seen


def for_tap(text: Reading, trains: bool) -> _core.CompiledGraph:
    return _core.CompiledGraph(trains, text.calls, text.forward_job_calls, text.copied_operands)


def watch_part(compiled: Any, name: str, text: Reading, trains: bool) -> bool:
    """A branch or a loop's body is a function in the generated module. False where that is not Python."""
    generated = getattr(compiled.recursively_apply_fns or compiled.current_callable, "__globals__", {})
    if name not in generated:
        return False
    part = inspect.unwrap(generated[name])  # graphs with the same code may share a module
    graph = for_tap(text, trains)

    @functools.wraps(part)
    def run_watched(inputs: Any) -> Any:
        if _core.operators_seen() is None:
            return part(inputs)
        with closing(_core.compiled_run(graph, [])):
            result, seen = observe(lambda: part(inputs))
        if seen < len(text.calls):
            declare_own_kernels()
        return result

    generated[name] = run_watched
    return True


def declare(uncounted: str, what: str) -> None:
    _core.mark_uncounted(uncounted)
    for attachment in tuple(attachments):
        attachment.missed(what)


def declare_own_kernels() -> None:
    declare("inductor::generated_kernel", "matmuls or attention inside torch.compile's own kernels")


def declare_hidden_recompute() -> None:
    declare("higher_order::recompute", "the backward of torch.cond or a loop outside Inductor's Python code")


def watch_eager_backward(function: Any) -> None:
    """That of a branch or a loop runs its forward again, among the gradients and with nothing to tell them apart."""
    backward = function.backward

    @functools.wraps(backward)
    def run_watched(*arguments: Any) -> Any:
        result, seen = observe(lambda: backward(*arguments))
        if seen > 0:
            declare_hidden_recompute()
        return result

    function.backward = staticmethod(run_watched)


def observe(call: Callable[[], Any]) -> tuple[Any, int]:
    before = _core.operators_seen() or 0
    result = call()
    return result, (_core.operators_seen() or before) - before


@contextmanager
def compiling() -> Iterator[None]:
    """A compiler times real matmuls to choose among them. Neither they nor its time belong to a step."""
    with ExitStack() as scopes:
        for attachment in tuple(attachments):
            scopes.enter_context(closing(attachment.pause("compile")))
        scopes.enter_context(closing(_core.uncounting()))
        yield


@functools.cache
def watch() -> None:
    from torch._dynamo.callback import CallbackTrigger, callback_handler
    from torch._inductor.output_code import CompiledFxGraph

    graphs: dict[int, Graph] = {}  # not on the graphs themselves, which are pickled
    run_graph = CompiledFxGraph.__call__
    install_callbacks = callback_handler.install_callbacks

    @functools.wraps(run_graph)
    def run_watched(self: CompiledFxGraph, inputs: Sequence[Any]) -> Any:
        if _core.operators_seen() is None:
            return run_graph(self, inputs)
        if id(self) not in graphs:
            graphs[id(self)] = Graph(self)
            weakref.finalize(self, graphs.pop, id(self))
        return graphs[id(self)].run(lambda: run_graph(self, inputs), inputs)

    # Registered callbacks would not do: torch.compiler.reset() drops them.
    @contextmanager
    def install_watched(trigger: CallbackTrigger, compile_id: str) -> Iterator[None]:
        with ExitStack() as scopes:
            if trigger in (CallbackTrigger.DYNAMO, CallbackTrigger.LAZY_BACKWARD):
                scopes.enter_context(compiling())
            scopes.enter_context(install_callbacks(trigger, compile_id))
            yield

    for function in Function.__subclasses__():
        if function.__module__.startswith("torch._higher_order_ops") and function.__name__ in EAGER_CONTROL_FLOW:
            watch_eager_backward(function)
    CompiledFxGraph.__call__ = run_watched  # type: ignore[method-assign]
    callback_handler.install_callbacks = install_watched  # type: ignore[method-assign]
