"""Finds the graphs of torch.compile's back ends as they run."""

import functools
import inspect
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import torch
from torch._dynamo import compiled_autograd  # first, or the next two import each other in a circle
from torch._functorch._aot_autograd import runtime_wrappers
from torch._inductor.output_code import CompiledFxGraph

from . import _core
from ._compiled import Graph, declare, is_counting, observe, untraced
from ._graph_text import has_own_matmuls, read_graph


class ReplayedGraph(Graph):
    """A CUDA graph, whose replays are booked as its first run was."""

    @functools.cached_property
    def first_runs(self) -> dict[tuple[int, ...], tuple[_core.GraphFlops, int]]:
        return {}

    def observe(self, call: Callable[[], Any], inputs: Sequence[Any]) -> tuple[Any, int]:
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


def inductor_graph(compiled: Any) -> Graph:
    text = read_graph(compiled.inductor_post_grad_graph_str)
    trains = not compiled.fx_kwargs.get("is_inference")
    unwatched = [name for name, it in text.parts.items() if not watch_part(compiled, name, Graph(it, trains=trains))]
    return (Graph if compiled.cudagraph_info is None else ReplayedGraph)(
        text,
        trains=trains,
        hides_matmuls=has_own_matmuls(compiled.inductor_post_grad_graph_str, compiled.source_code),
        hides_recompute=compiled.fx_kwargs.get("is_backward") and text.hides_forward_work(unwatched),
    )


def watch_part(compiled: Any, name: str, graph: Graph) -> bool:
    """A branch or a loop's body is a function in the generated module. False where that is not Python."""
    generated = getattr(compiled.recursively_apply_fns or compiled.current_callable, "__globals__", {})
    if name not in generated:
        return False
    part = inspect.unwrap(generated[name])  # graphs with the same code may share a module

    @functools.wraps(part)
    def run_watched(inputs: Any) -> Any:
        return graph.run(lambda: part(inputs), inputs) if is_counting() else part(inputs)

    generated[name] = run_watched
    return True


def watch_inductor() -> None:
    graphs: dict[int, Graph] = {}  # not on the graphs themselves, which are pickled
    run_graph = CompiledFxGraph.__call__

    @functools.wraps(run_graph)
    def run_watched(self: CompiledFxGraph, inputs: Sequence[Any]) -> Any:
        if not is_counting():
            return run_graph(self, inputs)
        if id(self) not in graphs:
            graphs[id(self)] = inductor_graph(self)
            weakref.finalize(self, graphs.pop, id(self))
        return graphs[id(self)].run(lambda: run_graph(self, inputs), inputs)

    CompiledFxGraph.__call__ = run_watched  # type: ignore[method-assign]


def backward_graph(function: Any) -> Graph | None:
    """Of one of AOTAutograd's Functions, as its back end was given it. None for Inductor, which has its own."""
    module = getattr(function._lazy_backward_info, "bw_module", None)
    if module is None or isinstance(inspect.unwrap(function.compiled_bw), CompiledFxGraph):
        return None
    text = read_graph(module.print_readable(print_output=False))
    return Graph(text, trains=True, hides_recompute=text.hides_forward_work(text.parts))


def watch_other_back_ends() -> None:
    graphs: weakref.WeakKeyDictionary[Any, Graph | None] = weakref.WeakKeyDictionary()
    wrappers: Any = runtime_wrappers
    call = wrappers.call_func_at_runtime_with_args

    @functools.wraps(call)
    def call_watched(compiled: Any, args: Sequence[Any], **how: Any) -> Any:
        function = getattr(torch._C._current_autograd_node(), "_forward_cls", None)
        if compiled is getattr(function, "compiled_bw", None) and is_counting():
            if function not in graphs:
                graphs[function] = backward_graph(function)
            if graph := graphs[function]:
                return graph.run(lambda: call(compiled, args, **how), args)
        return call(compiled, args, **how)

    wrappers.call_func_at_runtime_with_args = untraced(call_watched)


def watch_compiled_autograd() -> None:
    """It runs a whole backward as one function with no nodes, which would pass for forward, recompute and all."""
    make_context = compiled_autograd.make_compile_context

    @contextmanager
    def make_watched(compiled_autograd_id: int) -> Iterator[None]:
        with make_context(compiled_autograd_id), ExitStack() as scopes:
            if compiled_autograd.in_compiled_autograd_region:
                declare("compiled_autograd::backward", "a backward under compiled autograd")
                scopes.enter_context(closing(_core.uncounting()))
            yield

    compiled_autograd.make_compile_context = make_watched
