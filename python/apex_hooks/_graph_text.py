"""Reads a compiled graph from its text, which is all that is left of one that comes from Inductor's cache."""

import functools
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

Sizes = list[int]  # -1 where dynamic

HEAVY = re.compile(
    r"aten::(v?dot|addr|(add)?(mv|mm|bmm)|baddbmm|_int_mm|(_scaled)?(_grouped)?_mm(_v2)?|convolution(_backward)?"
    r"|_scaled_dot_product_\w+|_(flash|efficient|cudnn)_attention_\w+)"
)
# Heavy too, but the tap does not know their calls by two arguments' sizes.
OPAQUE = re.compile(r"aten::(_trilinear|conv_tbc|_foreach_mm|\w+_rnn(_layer)?)")
VIEW = re.compile(r"aten::(permute|reshape|view|expand|squeeze|unsqueeze|slice|select|alias|as_strided)")
CONTROL_FLOW = re.compile(r"higher_order::(cond|switch|while_loop\w*)")
OWN_OPERATOR = re.compile(r"higher_order\.flex_attention|mm_plus_mm|ops\.(mkl|mkldnn|onednn)\.\w*(linear|conv)")
OWN_KERNEL = re.compile(r"tl\.dot\(|micro_gemm")

FUNCTION = re.compile(r"( *)class (\S+)\(torch\.nn\.Module\):\s+def forward\(self(.*)\):\n((?:(?! *class ).*\n?)*)")
# A name, then the type, sizes and strides of its tensor: `mm: "f32[s77, 16][16, 1]cpu"`.
TENSOR = re.compile(r'(\w+): "\w+\[([^]]*)\]')
STATEMENT = re.compile(r'^ +(\w+)(?:: "[^"]*")? = ([^;\n]+)', re.MULTILINE)
# The last operator that a statement names: others only wrap it, to restore a generator's state or to order effects.
CALL = re.compile(r".*torch\.ops\.(\w+)\.(\w+)(?:\.\w+)?[(,](.*)")


def has_own_matmuls(graph: str, generated_code: str) -> bool:
    return bool(OWN_OPERATOR.search(graph) or OWN_KERNEL.search(generated_code))


@dataclass(frozen=True)
class Origin:
    """What a value was made from."""

    has_gradient: bool = False
    inputs: tuple[int, ...] = ()  # places among the graph's inputs; two stand for any more
    is_copy: bool = False  # and not only a view of them


class Call(NamedTuple):
    """Of a heavy operator."""

    left: Sizes
    right: Sizes
    is_backward_operator: bool
    has_gradient: bool


@dataclass
class Reading:
    calls: list[Call] = field(default_factory=list)
    forward_job_calls: list[tuple[str, list[Sizes]]] = field(default_factory=list)  # those that have no gradient
    has_opaque_forward_work: bool = False
    # Operands that are copies of an input, such as autocast makes of a weight: the call's place, and if it is the left.
    copied_operands: list[tuple[int, bool]] = field(default_factory=list)
    copied_inputs: list[int] = field(default_factory=list)  # for each of those
    returned_copies: list[tuple[int, int]] = field(default_factory=list)  # an output's place, and its input's
    # Branches and loop bodies, which run any number of times, by their names in the generated code.
    parts: dict[str, "Reading"] = field(default_factory=dict)

    def has_forward_work(self) -> bool:
        return bool(self.forward_job_calls) or not all(call.has_gradient for call in self.calls)

    def hides_forward_work(self, unwatched_parts: Collection[str]) -> bool:
        """Whether some of it would be taken for gradients, in a backward."""
        is_opaque = any(it.has_opaque_forward_work for it in (self, *self.parts.values()))
        return is_opaque or any(self.parts[name].has_forward_work() for name in unwatched_parts)


class Function:
    """The graph itself, or one of its regions."""

    def __init__(self, path: tuple[str, ...], signature: str, body: str) -> None:
        self.path = path  # the names that lead to it from the graph
        self.regions: dict[str, Function] = {}
        self.parameters = re.findall(r"\w+", re.sub(r'"[^"]*"', "", signature))
        self.sizes = {name: sizes_in(text) for name, text in TENSOR.findall(signature + body)}
        self.statements = STATEMENT.findall(body)
        self.results = "".join(re.findall(r"^ +return [(\[](.*?),?[)\]]$", body, re.MULTILINE)).split(", ")


def main_function(graph: str) -> Function | None:
    nest: list[Function] = []
    for indent, name, signature, body in FUNCTION.findall(graph):
        del nest[len(indent) // 4 :]
        nest.append(Function((*nest[-1].path, name) if nest else (), signature, body))
        if len(nest) > 1:
            nest[-2].regions[name] = nest[-1]
    return nest[0] if nest else None


def read_graph(graph: str) -> Reading:
    reading = Reading()
    if main := main_function(graph):
        # Inductor may copy any input of four dimensions, to put its channels last.
        inputs = [
            Origin(name.startswith("tangents_"), (place,), len(main.sizes[name]) == 4)
            if name in main.sizes
            else Origin()
            for place, name in enumerate(main.parameters)
        ]
        origins = follow(main, inputs, reading)
        for place, name in enumerate(main.results):
            if len(main.sizes.get(name, [])) > 1 and (source := copied_input(origins.get(name))) is not None:
                reading.returned_copies.append((place, source))
    return reading


def follow(function: Function, inputs: list[Origin], into: Reading) -> dict[str, Origin]:
    """Notes the calls of one run of `function`."""
    origins = dict(zip(function.parameters, inputs, strict=False))
    regions: dict[str, Function] = {}
    bases: dict[str, str] = {}  # of views
    for name, value in function.statements:
        call = CALL.fullmatch(value)
        op, arguments = (f"{call[1]}::{call[2]}", call[3]) if call else ("", value)
        used = re.findall(r"\w+", arguments)
        tensors = [it for it in used if it in function.sizes and it in origins]
        origins[name] = origin_of(op, [origins[it] for it in used if it in origins])
        has_gradient = origins[name].has_gradient
        if VIEW.fullmatch(op) and tensors:
            bases[name] = bases.get(tensors[0], tensors[0])
        if writes_to_arguments(op):
            written = [it for tensor in tensors for it in (tensor, bases.get(tensor, tensor))]
            origins.update({it: origins[name] for it in written if origins[it].is_copy})

        if region := function.regions.get(value.removeprefix("self.")):
            regions[name] = region
        elif op == "higher_order::invoke_subgraph":
            if region := regions.get(used[0]):
                follow(region, [origins.get(it, Origin()) for it in used[2:]], into)
        elif CONTROL_FLOW.fullmatch(op):
            places = [place for place, it in enumerate(used) if it in regions]  # their operands follow them
            for place in places:
                gradients = [origins.get(it, Origin()).has_gradient for it in used[places[-1] + 1 :]]
                read_part(regions[used[place]], gradients, "loop" in op, into)
        elif HEAVY.fullmatch(op):
            left, right = (used[place] for place in operand_places(op))
            for operand, is_left in (left, True), (right, False):
                if (source := copied_input(origins.get(operand))) is not None and "attention" not in op:
                    into.copied_operands.append((len(into.calls), is_left))
                    into.copied_inputs.append(source)
            sizes = function.sizes.get(left, []), function.sizes.get(right, [])
            into.calls.append(Call(*sizes, op.endswith("backward"), has_gradient))
        elif OPAQUE.fullmatch(op) and not has_gradient:
            into.has_opaque_forward_work = True
        elif is_jobs_own(op) and not has_gradient:
            into.forward_job_calls.append((op, [function.sizes[it] for it in tensors]))
    return origins


def read_part(part: Function, gradients: list[bool], is_loop: bool, into: Reading) -> None:
    reading = Reading()
    origins = follow(part, [Origin(it) for it in gradients], reading)
    returned = [origins.get(name, Origin()).has_gradient for name in part.results] if is_loop else []
    in_next_turn = [given or fed_back for given, fed_back in zip(gradients, returned, strict=False)]
    in_next_turn += gradients[len(in_next_turn) :]
    if in_next_turn != gradients:
        read_part(part, in_next_turn, is_loop, into)
    else:
        into.parts |= {"_".join(part.path): reading, **reading.parts}


@functools.cache
def writes_to_arguments(op: str) -> bool:
    if op == "higher_order::triton_kernel_wrapper_mutation":
        return True
    return is_jobs_own(op) and any(schema.is_mutable for schema in torch._C._jit_get_schemas_for_operator(op))


def is_jobs_own(op: str) -> bool:
    return bool(op) and not op.startswith(("aten::", "prims::", "higher_order::"))


def operand_places(op: str) -> tuple[int, int]:
    """Of the two arguments that the tap knows a call by."""
    if op == "aten::convolution_backward":
        return 0, 2
    return (1, 2) if "add" in op or op.endswith("backward") else (0, 1)


def origin_of(op: str, arguments: list[Origin]) -> Origin:
    inputs = tuple({place for it in arguments for place in it.inputs})[:2]
    is_copy = not VIEW.fullmatch(op) or any(it.is_copy for it in arguments)
    return Origin(any(it.has_gradient for it in arguments), inputs, is_copy)


def copied_input(origin: Origin | None) -> int | None:
    if origin is None or origin.has_gradient or not origin.is_copy or len(origin.inputs) != 1:
        return None
    return origin.inputs[0]


def sizes_in(text: str) -> Sizes:
    if inner := re.search(r"\([^()]*\)", text):  # such as Max(1, s77), whose comma parts no sizes
        return sizes_in(text.replace(inner[0], "s"))
    return [int(size) if size.isdigit() else -1 for size in text.split(", ") if size]
