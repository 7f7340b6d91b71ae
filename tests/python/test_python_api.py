"""The Python API in one process."""

import copy
import gc
import itertools
import json
import random
import subprocess
import sys
import threading
import time
import weakref

import apex_hooks
import pytest
import torch
from apex_hooks import CheckError, ParameterCounts
from torch import nn
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.utils.checkpoint import checkpoint

LAYER = 2 * 4 * 16 * 16


def layers():
    return nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16))


def train_on(model):
    loss = model(torch.ones(4, 16)).sum()
    loss.backward()
    return loss


@pytest.fixture
def attach(tmp_path):
    def attach(model, **options):
        return apex_hooks.attach(model, **{"log": tmp_path / "run.jsonl", "peak_tflops": 1} | options)

    return attach


def test_steps_pauses_and_phases(attach, records):
    model = layers()
    with attach(model, first_step=11) as hooks:
        with hooks.phase("data"), hooks.waiting():
            pass
        with hooks.pause("eval"):
            model(torch.ones(4, 16))
        loss = train_on(model)
        hooks.log("lr", 0.5)
        hooks.step(tokens=torch.tensor(4), samples=2, loss=loss)
        hooks.step(loss=3)
    first, second = records("step")
    assert (first["step"], first["tokens"], first["samples"], first["loss"]) == (11, 4, 2, loss.item())
    assert (first["flops"]["forward"], first["flops"]["backward"]) == (2 * LAYER, 3 * LAYER)
    assert first["metrics"] == {"lr": 0.5}
    assert "data" in first["time"]["phases"]
    assert (second["tokens"], second["loss"]) == (None, 3)
    assert records("summary")[0]["pauses"]["eval"]["flops"] == 2 * LAYER
    assert hooks.parameters() == ParameterCounts(544, 544, 544, 0)


def test_count_flops_counts_the_block_alone():
    model = layers()
    with apex_hooks.count_flops() as flops:
        train_on(model)
        assert flops.model == 5 * LAYER
        torch.fft.rfft(torch.ones(8))
    train_on(model)
    assert (flops.forward, flops.backward, flops.recompute, flops.masked) == (2 * LAYER, 3 * LAYER, 0, 0)
    assert flops.uncounted == {"aten::_fft_r2c": 1}


def test_a_formula_written_in_python():
    @torch.library.custom_op("apex_hooks_test::repeat", mutates_args=())
    def repeat(x: torch.Tensor, times: int) -> torch.Tensor:
        return x * times

    apex_hooks.register_formula("apex_hooks_test::repeat", lambda x, times: x.numel() * times)
    with apex_hooks.count_flops() as flops:
        repeat(torch.ones(5), 3)
    assert (flops.forward, flops.uncounted) == (15, {})


def test_parameters_of_several_parts():
    model = layers()
    model[1].weight = model[0].weight
    model[1].bias.requires_grad_(False)
    parts = {"net": torch.compile(model), "experts": nn.Linear(4, 4, bias=False), "alpha": torch.zeros(1)}
    assert apex_hooks.count_parameters(parts, experts=("experts.*", 1, 4)) == ParameterCounts(305, 288, 293, 12)
    assert apex_hooks.count_parameters(torch.jit.trace(layers(), torch.ones(16))).total == 544
    with torch.inference_mode():
        frozen = layers()
    assert apex_hooks.count_parameters(frozen).total == 544


@pytest.mark.parametrize(
    ("model", "options", "error", "text"),
    [
        (layers, {"lgo": "x"}, CheckError, "did you mean --apex-log"),
        (layers, {"every": 0}, CheckError, "wrong value for --apex-every"),
        (layers, {"log": "no/such/folder/x"}, CheckError, "cannot write the log"),
        (layers, {"optimizer": torch.optim.SGD([torch.zeros(3, 3)])}, CheckError, "no optimizer holds 4 parameters"),
        (layers, {"own_checks": {"disk": lambda: "the disk is full"}}, CheckError, "the disk is full"),
        (layers, {"own_checks": {"disk": lambda: 1 / 0}}, CheckError, "ZeroDivisionError"),
        (layers, {"layout": apex_hooks.Layout({"tensor": 2})}, CheckError, "does not fit the job"),
        (lambda: nn.LazyLinear(3), {}, CheckError, "weight is lazy"),
        (lambda: layers().parameters(), {}, TypeError, "got generator"),
    ],
)
def test_a_wrong_call_names_its_cause(attach, model, options, error, text):
    with pytest.raises(error, match=text):
        attach(model(), **options)


def test_a_keyword_beats_the_environment(attach, records, monkeypatch):
    monkeypatch.setenv("APEX_HOOKS_EVERY", "2")
    monkeypatch.setenv("APEX_HOOKS_FIRST_STEP", "7")
    with attach(layers(), first_step=1) as hooks:
        for _ in range(4):
            hooks.step()
    assert [step["step"] for step in records("step")] == [2, 4]


@pytest.mark.parametrize(("variable", "enabled"), [("0", True), ("", False)])
def test_inert_hooks_do_nothing(attach, tmp_path, monkeypatch, variable, enabled):
    monkeypatch.setenv("APEX_HOOKS", variable)
    with attach(layers(), enabled=enabled) as hooks, hooks.pause("eval"):
        assert not hooks
        assert hooks.verify_shapes({}, lambda check: 1 / 0) == {}
        hooks.step(tokens=1)
    assert list(tmp_path.iterdir()) == []


def test_callbacks_get_every_record_while_threads_step(attach, records):
    seen = []
    with attach(layers(), callbacks=[seen.append], hang_timeout=0.1) as hooks:
        threads = [threading.Thread(target=lambda: [hooks.step(tokens=1) for _ in range(500)]) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        deadline = time.monotonic() + 60
        while not any(record.get("kind") == "hang" for record in seen) and time.monotonic() < deadline:
            pass  # busy in Python
    assert any(record.get("kind") == "hang" for record in seen)
    assert [record["step"] for record in seen if record["type"] == "step"] == list(range(1, 1001))
    assert seen[-1]["tokens"] == records("summary")[0]["tokens"] == 1000


def test_replaced_weights_are_freed_and_reported(attach, records):
    model = layers()
    with attach(model) as hooks:
        old = weakref.ref(model[0].weight.untyped_storage())
        model.load_state_dict(layers().state_dict(), assign=True)
        gc.collect()
        assert old() is None
        hooks.step()
        hooks.rebind()
        train_on(model)
        hooks.step()
    assert [event["step"] for event in records("event") if event["kind"] == "rebind"] == [1]
    assert [module["forward"] for module in records("summary")[0]["modules"]] == [LAYER, LAYER]


@pytest.mark.parametrize("rebinds", [False, True])
def test_a_swapped_module_is_reported_though_an_optimizer_keeps_its_weights(attach, records, rebinds):
    model = layers()
    optimizer = torch.optim.SGD(model.parameters())
    with attach(model, optimizer=optimizer) as hooks:
        hooks.verify_shapes({}, lambda _: None)
        for step in range(1, 9):
            if step == 5:
                model[1] = nn.Linear(16, 2)
            if step == 5 and rebinds:
                hooks.rebind()
            hooks.step()
    reported = [(event["step"], event["message"].split()[0]) for event in records("event") if event["kind"] == "rebind"]
    assert reported == ([] if rebinds else [(7, "1.weight")])  # each step looks at the next of the four weights


def test_rebind_keeps_the_experts_and_checks_the_optimizer_that_it_is_given(attach):
    model = layers()
    old = torch.optim.SGD(model.parameters())
    with attach(model, experts=("*", 1, 2), optimizer=old) as hooks:
        model[1] = nn.Linear(16, 16)
        hooks.rebind(optimizer=torch.optim.SGD(model.parameters()))
        assert hooks.parameters().active == 16 * 16 + 16
        with pytest.raises(CheckError, match="1.weight"):
            hooks.rebind(optimizer=old)


def test_a_keyword_that_is_false_beats_its_variable(attach, monkeypatch, capfd):
    monkeypatch.setenv("APEX_HOOKS_QUIET", "1")
    attach(layers(), quiet=False).finish()
    assert "parameters" in capfd.readouterr().out


def test_a_batch_that_is_no_tensor_is_refused(attach):
    with attach(layers()) as hooks, pytest.raises(TypeError, match="one tensor, such as its token ids; got dict"):
        hooks.verify_batch({"input_ids": torch.ones(2)})


def test_a_probe_leaves_frozen_containers_alone():
    model = layers()
    model.config, model.sizes = immutable_dict(width=16), immutable_list([16, 16])
    apex_hooks.verify_shapes(model, {}, lambda _: train_on(model))
    assert (model.config, model.sizes) == ({"width": 16}, [16, 16])


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Dropout())
        self.register_buffer("total", torch.zeros(()))
        self.calls, self.history = 0, []

    def forward(self, x):
        self.calls += 1
        self.history.append(random.random())
        self.total = self.total + 1
        return self.layers(x)


@pytest.mark.parametrize("attached", [False, True])
@pytest.mark.filterwarnings("error")
def test_a_probe_leaves_no_trace(attach, attached):
    model = Restless()
    train_on(model)
    model.layers[2].eval()

    def state():
        tensors = [*model.state_dict().values(), *(it.grad for it in model.parameters()), torch.get_rng_state()]
        flags = [module.training for module in model.modules()]
        return [it.tolist() for it in tensors], flags, model.calls, list(model.history), random.getstate()

    def probe(check):
        output = model.train()(torch.randn(4, 16))
        output.sum().backward()
        check.expect("output", output, "batch width", dtype=torch.float32, device="cpu")
        model.eval()

    before = copy.deepcopy(state())
    if attached:
        with attach(model) as hooks:
            shapes = hooks.verify_shapes({"width": 16}, probe)
    else:
        shapes = apex_hooks.verify_shapes(model, {"width": 16}, probe)
    assert shapes == {"output": (4, 16)}
    assert state() == before


def test_a_failed_probe_says_why():
    model = layers()
    with pytest.raises(CheckError, match=r"(?s)output.*17"):
        apex_hooks.verify_shapes(model, {}, lambda check: check.expect("output", model(torch.ones(16)), "17"))
    with pytest.raises(CheckError, match="the probe threw: ZeroDivisionError") as failure:
        apex_hooks.verify_shapes(model, {}, lambda check: 1 / 0)
    assert isinstance(failure.value.__cause__, ZeroDivisionError)
    lost = nn.Linear(16, 16)
    with pytest.raises(CheckError, match="missing from parameters"):
        apex_hooks.verify_shapes(model, {}, lambda check: lost(model(torch.ones(4, 16))))


def test_a_mismatch_in_a_step_is_an_event(attach, records):
    with attach(layers()) as hooks:
        hooks.expect("x", torch.ones(2, 3), "n n")
        hooks.step()
    assert "shape" in [event["kind"] for event in records("event")]


def test_a_job_that_forks_and_then_crashes_keeps_its_log(run, records):
    job = """
import os, sys, torch, apex_hooks
hooks = apex_hooks.attach(torch.nn.Linear(2, 2), log="run.jsonl", peak_tflops=1, callbacks=[lambda record: None])
hooks.step()
if os.fork() == 0:
    hooks.step()
    sys.exit()
assert os.wait()[1] == 0
hooks.step()
raise KeyError("the job's own")"""
    result = run(sys.executable, "-c", job)
    assert result.returncode == 1
    assert "KeyError" in result.stderr
    assert [summary["steps"] for summary in records("summary")] == [2]


def test_another_torch_is_refused_plainly(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '1.0'")
    result = subprocess.run([sys.executable, "-c", "import apex_hooks"], cwd=tmp_path, capture_output=True, text=True)
    assert f"built against torch {torch.__version__}, but torch 1.0 is installed" in result.stderr


@pytest.mark.parametrize("forces_gradients", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("order", list(itertools.permutations(["teacher", "first", "second"])))
def test_work_without_gradients_in_a_checkpoint_is_recompute(order, reentrant, forces_gradients):
    layers = {name: torch.nn.Linear(16, 16, bias=False) for name in order}

    def block(x):
        for name in order:
            with torch.set_grad_enabled(name != "teacher" and (forces_gradients or torch.is_grad_enabled())):
                output = layers[name](x)
            x = x * output
        return x

    with apex_hooks.count_flops() as flops:
        x = torch.ones(8, 16, requires_grad=True)
        for _ in range(2):
            x = checkpoint(block, x, use_reentrant=reentrant)
        x.sum().backward()
    layer = 2 * 8 * 16 * 16
    assert (flops.forward, flops.backward, flops.recompute) == (6 * layer, 8 * layer, 6 * layer)
    if not (reentrant and forces_gradients and order[0] == "teacher"):  # a limit that docs/flops.md states
        assert flops.no_grad == 2 * layer


def test_step_takes_its_keywords_however_they_are_spelt_and_refuses_others(tmp_path, records):
    with apex_hooks.attach(torch.nn.Linear(2, 2), log=tmp_path / "run.jsonl", peak_tflops=1, quiet=True) as hooks:
        with pytest.raises(TypeError, match="only the keywords"):
            hooks.step(4)
        with pytest.raises(TypeError, match="'token'"):
            hooks.step(token=4)
        with pytest.raises(ValueError, match="many"):
            hooks.step(tokens="many")
        with pytest.raises(OverflowError):
            hooks.step(samples=2**70)
        with pytest.raises(TypeError, match="list"):
            hooks.step(loss=[1])
        hooks.step(**json.loads('{"loss": 2, "samples": 3.0, "tokens": 5}'))
    assert [(step["tokens"], step["samples"], step["loss"]) for step in records("step")] == [(5, 3, 2)]
