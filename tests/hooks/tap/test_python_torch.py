"""What only Python's torch can run: its checkpoints, functorch, tensor subclasses and the GPU's shape functions."""

import ctypes
import functools
import os
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

FIELDS = ("forward", "backward", "recompute", "duplicate", "masked", "no_grad")
LAYER = 2 * 4 * 16 * 16
bridge = ctypes.CDLL(Path(os.environ["APEX_HOOKS_TEST_BUILD"]) / "lib" / "libtap_python_bridge.so")


def call(function, work, *arguments):
    finished = []
    result = function(ctypes.CFUNCTYPE(None)(lambda: finished.append(work())), *arguments)
    assert finished, "ctypes prints the exception"
    return result


def count(work):
    flops = (ctypes.c_int64 * len(FIELDS))()
    uncounted = call(bridge.count_flops, work, flops)
    named = dict(zip(FIELDS, flops, strict=True), uncounted=uncounted)
    return {name: amount for name, amount in named.items() if amount}


def trained(*sizes):
    return torch.randn(sizes, requires_grad=True)


class Multiply(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return x @ weight

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        return gradient @ weight.T, x.T @ gradient


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("keep_graph", [True, False])
@pytest.mark.parametrize("inner", [torch.mm, Multiply.apply], ids=["builtin", "custom"])
@pytest.mark.parametrize("outer", [torch.mm, Multiply.apply], ids=["builtin", "custom"])
@pytest.mark.parametrize("last", [torch.tanh, lambda x: x], ids=["activation_last", "matmul_last"])
def test_f6_checkpoints(reentrant, keep_graph, inner, outer, last):
    first, second = trained(16, 16), trained(16, 16)

    def step():
        def block(x):
            return last(outer(inner(x, first), second))

        output = checkpoint(block, trained(4, 16), use_reentrant=reentrant, early_stop=reentrant)
        output.sum().backward(retain_graph=keep_graph)

    assert count(step) == {"forward": 2 * LAYER, "backward": 4 * LAYER, "recompute": 2 * LAYER}


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("backend", [SDPBackend.MATH, SDPBackend.FLASH_ATTENTION])
def test_a_mask_around_a_checkpoint_holds_when_it_runs_again(reentrant, backend):
    def step():
        outputs = []

        def block(x):
            return F.scaled_dot_product_attention(x, x, x).tanh()

        call(
            bridge.with_causal_mask,
            lambda: outputs.append(checkpoint(block, trained(1, 4, 16, 8), use_reentrant=reentrant)),
        )
        outputs[0].sum().backward()

    with sdpa_kernel(backend):
        assert count(step) == {"forward": 17408, "backward": 2 * 17408, "recompute": 17408, "masked": 3 * 15360}


def test_offloaded_activations_are_not_recompute():
    def step():
        with torch.autograd.graph.save_on_cpu():
            Multiply.apply(trained(4, 16) @ trained(16, 16), trained(16, 16)).sum().backward()

    assert count(step) == {"forward": 2 * LAYER, "backward": 4 * LAYER}


def test_per_sample_gradients():
    weight, samples = torch.randn(16, 16), torch.randn(3, 4, 16)
    gradient = torch.func.grad(lambda weight, x: (x @ weight).square().sum())
    per_sample = functools.partial(torch.func.vmap(gradient, in_dims=(None, 0)), weight, samples)
    assert count(per_sample) == {"forward": 3 * LAYER, "backward": 3 * LAYER}
    torch.testing.assert_close(per_sample(), 2 * samples.mT @ samples @ weight, rtol=1e-4, atol=1e-4)


def test_functionalize_counts_once():
    update = torch.func.functionalize(lambda x: x.clone().addmm_(x, torch.randn(16, 16)))
    assert count(lambda: update(torch.randn(4, 16))) == {"forward": LAYER}


def test_a_subclass_counts_as_the_work_that_it_does():
    pair = TwoTensor(torch.randn(1, 4, 16, 8), torch.randn(1, 4, 16, 8))
    outputs = []
    flops = count(lambda: outputs.append(F.scaled_dot_product_attention(pair, pair, pair, is_causal=True)))
    assert flops == {"forward": 2 * 17408, "masked": 2 * 15360}
    assert isinstance(outputs[0], TwoTensor)


def test_fake_tensors_do_no_work():
    def trace():
        with FakeTensorMode():
            heads = (trained(64, 16) @ trained(16, 8)).view(1, 4, 16, 8)
            F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).sum().backward()
            torch.fft.rfft(F.conv1d(torch.randn(1, 2, 8), torch.randn(3, 2, 3)))

    assert count(trace) == {}


def test_a_compiled_function_counts_as_the_eager_one():
    compiled = torch.compile(lambda x, a, b: (x @ a).relu() @ b, backend="aot_eager")
    for _ in range(2):
        flops = count(lambda: compiled(trained(4, 16), trained(16, 16), trained(16, 16)).sum().backward())
        assert flops == {"forward": 2 * LAYER, "backward": 4 * LAYER}


def test_a_custom_operator_may_be_defined_anew():
    for implicit in (True, False):
        with torch.library._scoped_library("tap_python", "DEF") as library:
            library.define("twice(Tensor x) -> Tensor")
            library.impl("twice", lambda x: 2 * x, "CompositeImplicitAutograd" if implicit else "CPU")
            if not implicit:
                torch.library.register_autograd("tap_python::twice", lambda _, gradient: 3 * gradient, lib=library)
            x = trained(1)
            assert count(lambda x=x: torch.ops.tap_python.twice(x).backward()) == {"uncounted": 1}
            assert x.grad.item() == (2 if implicit else 3)


def test_agrees_with_pytorchs_counter_where_that_is_right():
    image_model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3, stride=2),
        torch.nn.ConvTranspose2d(8, 4, 2),
        torch.nn.Flatten(2),
        torch.nn.Linear(64, 16),
    )
    transformer = torch.nn.Transformer(16, 2, 1, 1, 32, batch_first=True)

    def step():
        tokens = image_model(torch.randn(2, 3, 15, 15))
        transformer(tokens, tokens[:, :3]).sum().backward()

    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        step()
    flops = count(step)
    assert flops["forward"] + flops["backward"] == counter.get_total_flops()


# The GPU's operators, on meta tensors. Python's torch has their shape functions, and their autograd nodes are real.

aten = torch.ops.aten
FUSED = {
    "flash": lambda q, k, v: aten._scaled_dot_product_flash_attention(q, k, v, is_causal=True),
    "efficient": lambda q, k, v: aten._scaled_dot_product_efficient_attention(q, k, v, None, True, is_causal=True),
    "cudnn": lambda q, k, v: aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, is_causal=True),
}


def shapes_only(*sizes, trains=True):
    return torch.empty(sizes, dtype=torch.bfloat16, device="meta", requires_grad=trains)


def attention_step(pairs, square=256, products=4):
    masked = (128 + 64 * products) * (square - pairs)
    return {"forward": 128 * pairs, "backward": 64 * products * pairs} | ({"masked": masked} if masked else {})


@pytest.mark.parametrize("kernel", FUSED)
def test_f9_fused_gpu_attention(kernel):
    def step(queries=16, kv_heads=4, trains=True):
        key, value = (shapes_only(1, kv_heads, 16, 8, trains=trains) for _ in range(2))
        return count(lambda: FUSED[kernel](shapes_only(1, 4, queries, 8), key, value)[0].sum().backward())

    assert step() == attention_step(136)
    assert step(trains=False) == attention_step(136, products=2)
    assert step(queries=4) == attention_step(13 + 14 + 15 + 16 if kernel == "flash" else 1 + 2 + 3 + 4, square=64)
    if kernel != "efficient":
        assert step(kv_heads=2) == attention_step(136)


def test_f9_the_kernels_own_windows():
    def step(kernel, *sizes):
        return count(lambda: kernel(*(shapes_only(*sizes) for _ in range(3)))[0].sum().backward())

    def flash(offsets=None, longest=16):
        arguments = (offsets, offsets, longest, longest, 0.0, True, False)
        return lambda *qkv: aten._flash_attention_forward(*qkv, *arguments, window_size_left=3, window_size_right=0)

    def efficient(*qkv):
        return aten._efficient_attention_forward(*qkv, None, None, None, None, None, 0.0, 1, True, window_size=4)

    assert step(flash(), 1, 16, 4, 8) == attention_step(58)
    assert step(efficient, 1, 16, 4, 8)["forward"] == 128 * 58

    two_sequences = torch.empty(3, dtype=torch.int32, device="meta")
    assert step(flash(two_sequences), 32, 4, 8) == attention_step(2 * 58, square=2 * 256)
    assert step(flash(two_sequences), 30, 4, 8) == {"uncounted": 2}


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
@pytest.mark.parametrize("frozen", ["nothing", "l0", "weight_hh", "weight_ih_l1"])
@pytest.mark.parametrize("input_trains", [True, False])
@pytest.mark.parametrize("state_trains", [True, False])
def test_z2_cudnn_rnns_count_as_unfused_ones(kind, frozen, input_trains, state_trains):
    projection = {"proj_size": 6} if kind == "LSTM" else {}
    rnn = getattr(torch.nn, kind)(10, 20, num_layers=2, bidirectional=True, bias=kind == "LSTM", **projection)
    for name, weight in rnn.named_parameters():
        weight.requires_grad_(frozen not in name)
    x = torch.randn(5, 3, 10, requires_grad=input_trains)
    h = torch.randn(4, 3, rnn.proj_size or 20, requires_grad=state_trains)
    c = torch.randn(4, 3, 20) if kind == "LSTM" else None
    unfused = count(lambda: rnn(x, h if c is None else (h, c))[0].sum().backward())

    def forward(x, weights, stride, buffer, h, c, *_):
        return x.new_zeros(5, 3, 2 * h.shape[2]), h.clone(), torch.zeros(0), torch.zeros(0), torch.zeros(0)

    def backward(x, weights, stride, buffer, h, *_):
        return torch.zeros_like(x), torch.zeros_like(h), None, [torch.zeros_like(weight) for weight in weights]

    def fused():
        weights = list(rnn.parameters())
        settings = (2 if kind == "LSTM" else 3, 20, rnn.proj_size, 2, False, 0.0, True, True, [], None)
        aten._cudnn_rnn(x, weights, len(weights) // 4, None, h, c, *settings)[0].sum().backward()

    with torch.library._scoped_library("aten", "IMPL") as stand_ins:
        stand_ins.impl("_cudnn_rnn", forward, "CPU")
        stand_ins.impl("_cudnn_rnn_backward", backward, "CPU")
        assert count(fused) == unfused
