"""Under torch.compile, work is counted or declared missing."""

from itertools import pairwise

import apex_hooks
import pytest
import torch
import torch.nn.functional as F
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._inductor import config as inductor
from torch._inductor.output_code import CompiledFxGraph
from torch.utils.checkpoint import checkpoint

LAYER = 2 * 8 * 16 * 16


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):
        yield


def layers():
    return nn.Sequential(nn.Linear(16, 16, bias=False), nn.Linear(16, 16, bias=False))


def train(model, log, steps=2):
    with apex_hooks.attach(model, log=log, peak_tflops=1, quiet=True) as hooks:
        for _ in range(steps):
            model(torch.randn(8, 16)).backward(torch.ones(8, 16))
            hooks.step()


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_compiled_steps_count_as_eager_ones_and_compiling_is_a_pause(backend, tmp_path, records):
    train(torch.compile(layers(), backend=backend), tmp_path / "run.jsonl")
    flops = [step["flops"] for step in records("step")]
    assert [(it["forward"], it["backward"], it["no_grad"]) for it in flops] == [(2 * LAYER, 3 * LAYER, 0)] * 2
    (summary,) = records("summary")
    assert summary["mfu"] > 0
    assert [module["name"] for module in summary["modules"]] == ["0", "1"]
    assert [module["backward"] for module in summary["modules"]] == [2 * LAYER, 2 * 2 * LAYER]
    assert summary["pauses"]["compile"]["seconds"] > 0
    assert summary["pauses"]["compile"]["flops"] == 0


def test_matmuls_that_a_compiler_times_are_not_counted():
    def backend(graph, inputs):
        graph(*inputs)
        return graph

    with apex_hooks.count_flops() as flops:
        torch.compile(layers(), backend=backend)(torch.randn(8, 16))
    assert flops.forward == 2 * LAYER


def test_compiled_attention_keeps_its_mask():
    x = torch.randn(1, 2, 16, 8, requires_grad=True)
    with apex_hooks.count_flops() as flops:
        torch.compile(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), backend="aot_eager")(
            x
        ).sum().backward()
    assert (flops.model, flops.masked) == (3 * 2 * 32 * 136, 3 * 2 * 32 * 120)


@pytest.mark.parametrize("backend", ["inductor", "aot_eager", "aot_eager_decomp_partition"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_checkpoint_is_recompute(dynamic, backend):
    model = nn.Sequential(*layers(), nn.Linear(16, 16, bias=False))
    step = torch.compile(lambda x: checkpoint(model, x, use_reentrant=False), dynamic=dynamic, backend=backend)
    with apex_hooks.count_flops() as flops:
        output = step(torch.randn(8, 16))
        assert flops.forward == 3 * LAYER
        output.backward(torch.ones(8, 16))
    assert (flops.forward, flops.backward, flops.recompute, flops.no_grad) == (3 * LAYER, 5 * LAYER, 2 * LAYER, 0)


def flops_of_step(function, x, backend="inductor"):
    with apex_hooks.count_flops() as flops:
        output = torch.compile(function, backend=backend)(x)
        output.backward(torch.ones_like(output))
    return flops.forward, flops.backward, flops.recompute


def checkpointed(function):
    return lambda x: checkpoint(function, x, use_reentrant=False)


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_a_checkpoint_compiled_before_counting_is_recompute_and_a_teacher_stays_no_grad(backend):
    step = torch.compile(checkpointed(nn.Sequential(*layers(), *layers())), backend=backend)
    teacher, x = layers(), torch.randn(8, 16, requires_grad=True)
    step(x).sum().backward()
    with apex_hooks.count_flops() as flops:
        with torch.no_grad():
            target = teacher(x)
        step(x).backward(target)
    assert (flops.forward, flops.backward) == (6 * LAYER, 8 * LAYER)
    assert (flops.recompute, flops.no_grad) == (3 * LAYER, 2 * LAYER)


@pytest.mark.parametrize(
    ("product", "sizes", "cost"),
    [
        (torch.dot, [(16,), (16,)], 32),
        (torch.mv, [(8, 16), (16,)], 256),
        (lambda a, b: torch.addbmm(torch.ones(8, 16), a, b), [(2, 8, 16), (2, 16, 16)], 2 * LAYER),
        (lambda a, b: torch.addr(torch.ones(8, 16), a, b), [(8,), (16,)], 256),
    ],
    ids=["dot", "mv", "addbmm", "addr"],
)
def test_products_that_a_back_end_leaves_whole_are_recompute(product, sizes, cost):
    left, right = (torch.randn(size) for size in sizes)
    step = torch.compile(checkpointed(lambda x: (product(left, right) * x).tanh()), backend="aot_eager")
    with apex_hooks.count_flops() as flops:
        step(torch.ones((), requires_grad=True)).sum().backward()
    assert (flops.forward, flops.backward, flops.recompute, flops.no_grad) == (cost, 0, cost, 0)


@pytest.mark.parametrize(("wrap", "declared"), [(lambda it: it, {}), (checkpointed, {"higher_order::recompute": 1})])
def test_an_operator_made_of_other_products_is_declared_if_it_runs_again(wrap, declared):
    layer = nn.Bilinear(4, 4, 4)
    with apex_hooks.count_flops() as flops:
        torch.compile(wrap(lambda x: layer(x, x).tanh()), backend="aot_eager")(torch.randn(2, 4)).sum().backward()
    assert flops.uncounted == declared


@pytest.mark.filterwarnings("error:Dynamo does not know how to trace")
@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_a_compiled_function_may_call_backward(backend):
    model = layers()
    with apex_hooks.count_flops() as flops:
        torch.compile(lambda x: model(x).sum().backward(), backend=backend)(torch.randn(8, 16))
    assert (flops.forward, flops.backward) == (2 * LAYER, 3 * LAYER)


def test_a_backward_under_compiled_autograd_is_declared(tmp_path, records):
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        train(layers(), tmp_path / "run.jsonl")
    assert [(step["flops"]["model"], step["mfu"]) for step in records("step")] == [(2 * LAYER, None)] * 2
    assert ["compiled autograd" in event["message"] for event in records("event")] == [True]
    assert records("summary")[0]["uncounted"] == {"compiled_autograd::backward": 2}


def test_a_back_end_that_runs_no_operator_is_declared():
    def compile_graph(graph, inputs):
        results = [it.meta["val"] if it else None for it in graph.graph.output_node().args[0]]
        return make_boxed_func(lambda *inputs: [it if it is None else torch.zeros(it.shape) for it in results])

    with apex_hooks.count_flops() as flops:
        torch.compile(layers(), backend=aot_autograd(fw_compiler=compile_graph))(torch.randn(8, 16)).sum().backward()
    assert (flops.model, flops.uncounted) == (0, {"inductor::generated_kernel": 1})


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_attention_in_a_compiled_checkpoint_is_recompute(backend):
    first, second = layers()

    def block(x):
        x = first(x)
        return second(F.scaled_dot_product_attention(x, x, x, is_causal=True))

    attention = 4 * 16 * 36
    forward = 2 * LAYER + attention
    x = torch.randn(1, 1, 8, 16, requires_grad=True)
    assert flops_of_step(checkpointed(block), x, backend) == (forward, 2 * forward, LAYER + attention)


@pytest.mark.parametrize("has_formula", [False, True])
def test_a_jobs_operator_in_a_compiled_checkpoint_is_recompute(has_formula):
    name = f"compiled::multiply_{has_formula}"

    @torch.library.custom_op(name, mutates_args=())
    def multiply(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return x @ weight

    def backward(context, gradient):
        x, weight = context.saved_tensors
        return multiply(gradient, weight.t()), multiply(x.t(), gradient)

    multiply.register_fake(torch.mm)
    multiply.register_autograd(backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
    if has_formula:
        apex_hooks.register_formula(name, lambda x, weight: 2 * x.numel() * weight.size(1))
    first, second = layers()
    block = checkpointed(lambda x: multiply(multiply(x, first.weight), second.weight))
    assert flops_of_step(block, torch.randn(8, 16, requires_grad=True)) == (2 * LAYER, 4 * LAYER, LAYER)


def test_gradients_that_an_operator_writes_into_its_arguments_are_not_recompute():
    @torch.library.custom_op("compiled::halves", mutates_args=("left", "right"))
    def halves(gradient: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        left.copy_(gradient[:, :8])
        right.copy_(gradient[:, 8:])
        return gradient.clone()

    halves.register_fake(lambda gradient, left, right: torch.empty_like(gradient))

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            result = torch.empty(8, 16)
            halves(gradient, result[:, :8], result[:, 8:])
            return result

    model = layers()
    assert flops_of_step(lambda x: Fused.apply(model(x)), torch.randn(8, 16)) == (2 * LAYER, 3 * LAYER, 0)


def test_a_checkpoint_in_a_nested_region_is_recompute():
    region = torch.compiler.nested_compile_region(checkpointed(layers()))
    x = torch.randn(8, 16, requires_grad=True)
    assert flops_of_step(lambda x: region(region(x)), x) == (4 * LAYER, 8 * LAYER, 2 * LAYER)


def two_layers():
    first, second = layers()
    return lambda x: second(first(x).tanh())


# The backward of a branch or a loop runs again what its gradients need: here the first layer, and not the last.
@pytest.mark.parametrize(("sign", "expected"), [(1, (2 * LAYER, 4 * LAYER, LAYER)), (-1, (LAYER, 2 * LAYER, 0))])
def test_what_a_compiled_branch_runs_again_is_recompute(sign, expected):
    long, short = two_layers(), layers()[0]
    x = torch.full((8, 16), float(sign), requires_grad=True)
    assert flops_of_step(lambda x: torch.cond(x.sum() > 0, long, lambda x: short(x), (x,)), x) == expected


def test_graphs_with_the_same_code_each_have_their_branches_watched():
    def branching(block):
        return lambda x: torch.cond(x.sum() > 0, block, lambda x: x.sin(), (x,))

    x = torch.ones(8, 16, requires_grad=True)
    first, second = branching(two_layers()), branching(two_layers())
    compiled = [torch.compile(lambda x: first(x)), torch.compile(lambda x: second(x))]
    for function in compiled:
        function(x).sum().backward()
    with apex_hooks.count_flops() as flops:
        for function in compiled:
            function(x).sum().backward()
    assert (flops.forward, flops.backward, flops.recompute) == (4 * LAYER, 8 * LAYER, 2 * LAYER)


def test_what_a_branch_in_a_branch_runs_again_is_recompute():
    block = two_layers()

    def when_positive(function):
        return lambda x: torch.cond(x.sum() > 0, function, lambda x: x.sin(), (x,))

    x = torch.ones(8, 16, requires_grad=True)
    assert flops_of_step(when_positive(when_positive(block)), x) == (2 * LAYER, 4 * LAYER, LAYER)


@pytest.mark.parametrize("loop", ["map", "while"])
def test_what_a_compiled_loop_runs_again_is_recompute(loop):
    block = two_layers()
    loops = {
        "map": lambda x: torch._higher_order_ops.map(block, torch.stack([x, x + 1, x + 2])),
        "while": lambda x: torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, block(x)), (torch.tensor(0), x))[
            1
        ],
    }
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        counted = flops_of_step(loops[loop], torch.ones(8, 16, requires_grad=True))
    assert counted == (6 * LAYER, 12 * LAYER, 3 * LAYER)


@pytest.mark.parametrize("how", ["eager", "aot_eager", "cpp_wrapper"])
def test_a_branch_whose_recompute_cannot_be_told_apart_has_no_mfu(how, tmp_path, records):
    class Branching(nn.Sequential):
        def forward(self, x):
            return torch.cond(x.abs().sum() > 0, lambda x: self[1](self[0](x).tanh()), lambda x: x.sin(), (x,))

    model = Branching(*layers())
    settings = {"eager": {"disable": True}, "aot_eager": {"backend": how}, "cpp_wrapper": {"options": {how: True}}}
    train(torch.compile(model, **settings[how]), tmp_path / "run.jsonl")
    assert [step["mfu"] for step in records("step")] == [None, None]
    assert ["torch.cond" in event["message"] for event in records("event")] == [True]
    assert records("summary")[0]["uncounted"] == {"higher_order::recompute": 2}


def test_a_hidden_branch_that_runs_nothing_again_keeps_its_mfu(tmp_path, records):
    class Branching(nn.Sequential):
        def forward(self, x):
            return torch.cond(x.abs().sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (self[1](self[0](x)),))

    train(torch.compile(Branching(*layers()), backend="aot_eager"), tmp_path / "run.jsonl")
    assert [(step["flops"]["model"], step["mfu"] > 0) for step in records("step")] == [(5 * LAYER, True)] * 2


def test_a_nested_region_in_a_checkpoint_is_recompute():
    model = layers()
    region = torch.compiler.nested_compile_region(lambda x: model(x))
    x = torch.randn(8, 16, requires_grad=True)
    assert flops_of_step(checkpointed(lambda x: region(region(x))), x) == (4 * LAYER, 8 * LAYER, 4 * LAYER)


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
@pytest.mark.parametrize("wrap", [lambda model: model, checkpointed], ids=["plain", "checkpointed"])
def test_weights_that_compiled_kernels_cast_keep_their_modules(wrap, backend, tmp_path, records):
    widths = [16, 16, 16, 32, 24]
    model = nn.Sequential(*(nn.Linear(a, b, bias=False) for a, b in pairwise(widths)))
    with apex_hooks.attach(model, log=tmp_path / "run.jsonl", peak_tflops=1, quiet=True) as hooks:
        with torch.autocast("cpu", torch.bfloat16):
            output = torch.compile(wrap(model), backend=backend)(torch.randn(8, 16, requires_grad=True))
        output.backward(torch.ones_like(output))
        hooks.step()
    assert [(it["name"], it["forward"], it["backward"]) for it in records("summary")[0]["modules"]] == [
        (str(i), 2 * 8 * a * b, 4 * 8 * a * b) for i, (a, b) in enumerate(pairwise(widths))
    ]


@inductor.patch(force_layout_optimization=True)
def test_weights_that_are_put_channels_last_keep_their_modules(tmp_path, records):
    model = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1))
    with apex_hooks.attach(model, log=tmp_path / "run.jsonl", peak_tflops=1, quiet=True) as hooks:
        torch.compile(model)(torch.randn(4, 8, 6, 6)).backward(torch.ones(4, 8, 6, 6))
        hooks.step()
    layer = 2 * (4 * 8 * 6 * 6) * (8 * 3 * 3)
    modules = [(it["name"], it["forward"], it["backward"]) for it in records("summary")[0]["modules"]]
    assert modules == [("0", layer, layer), ("1", layer, 2 * layer)]


def test_gradients_that_pass_through_attention_are_not_recompute():
    q, k, v = (nn.Linear(16, 16, bias=False) for _ in range(3))
    step = torch.compile(lambda x: F.scaled_dot_product_attention(q(x), k(x), v(x)))
    with apex_hooks.count_flops() as flops:
        step(torch.randn(1, 1, 8, 16)).backward(torch.ones(1, 1, 8, 16))
    assert (flops.backward, flops.recompute) == (3 * LAYER + 2 * 4 * 8 * 8 * 16, 0)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_around_a_compiled_block_is_recompute(reentrant):
    block = torch.compile(layers())
    with apex_hooks.count_flops() as flops:
        checkpoint(block, torch.randn(8, 16, requires_grad=True), use_reentrant=reentrant).backward(torch.ones(8, 16))
        with torch.no_grad():
            block(torch.randn(8, 16))
    assert (flops.forward, flops.backward) == (4 * LAYER, 4 * LAYER)
    assert (flops.recompute, flops.no_grad) == (2 * LAYER, 2 * LAYER)


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_compiled_block_before_an_eager_layer_in_a_checkpoint_is_recompute(reentrant, backend):
    block, last = torch.compile(layers(), backend=backend), layers()[0]
    with apex_hooks.count_flops() as flops:
        x = torch.randn(8, 16, requires_grad=True)
        checkpoint(lambda x: last(block(x)).tanh(), x, use_reentrant=reentrant).sum().backward()
        checkpoint(lambda x: last(block(x)), x, use_reentrant=reentrant, early_stop=reentrant).sum().backward()
    assert (flops.forward, flops.backward, flops.recompute, flops.no_grad) == (6 * LAYER, 12 * LAYER, 6 * LAYER, 0)


def replay_after(runs, monkeypatch, cudagraph_info=None):
    """A stand-in for a GPU's kernels: after so many runs, a graph gives its old results and calls no operator."""
    post_compile = CompiledFxGraph.post_compile

    def replaying(graph, *arguments):
        post_compile(graph, *arguments)
        run, results = graph.current_callable, []

        def replay(inputs):
            if len(results) < runs:
                results.append(run(inputs))
            return [result.detach() if torch.is_tensor(result) else result for result in results[-1]]

        graph.cudagraph_info, graph.current_callable = cudagraph_info, replay

    monkeypatch.setattr(CompiledFxGraph, "post_compile", replaying)


@torch.no_grad()
def test_a_matmul_that_is_not_seen_is_declared_and_the_mfu_is_null(monkeypatch, tmp_path, records):
    replay_after(1, monkeypatch)
    model = layers()
    first = torch.compile(model[0])
    first(torch.randn(8, 16))
    with apex_hooks.attach(model, log=tmp_path / "run.jsonl", peak_tflops=1, quiet=True) as hooks:
        model[1](first(torch.randn(8, 16)))
        hooks.step()
        with hooks.pause("eval"):
            first(torch.randn(8, 16))
        model(torch.randn(8, 16))
        hooks.step()
    assert [(step["flops"]["model"], step["mfu"] is None) for step in records("step")] == [
        (LAYER, True),
        (2 * LAYER, False),
    ]
    assert ["torch.compile" in event["message"] for event in records("event")] == [True]
    assert records("summary")[0]["uncounted"] == {"inductor::generated_kernel": 2}
    assert records("summary")[0]["mfu"] is None


def test_a_replayed_graph_counts_as_its_first_run(monkeypatch, tmp_path, records):
    replay_after(2, monkeypatch, cudagraph_info="a stand-in")
    train(torch.compile(layers()), tmp_path / "run.jsonl", steps=4)
    assert [(step["flops"]["model"], step["mfu"] > 0) for step in records("step")] == [(5 * LAYER, True)] * 4
