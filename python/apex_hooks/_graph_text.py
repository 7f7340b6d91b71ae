"""Reads one of Inductor's graphs from its text, which is all that is left of it once it comes from a cache."""

import re

Operands = tuple[list[int], list[int]]

HEAVY = re.compile(
    r"torch\.ops\.aten\.(?P<op>mm|addmm|bmm|baddbmm|_int_mm|_scaled_mm|_grouped_mm|_scaled_grouped_mm|convolution"
    r"|convolution_backward|_scaled_dot_product_\w+)\.\w+"
)
# A name, then the type, sizes and strides of its tensor: `mm: "f32[s77, 16][16, 1]cpu"`.
TENSOR = re.compile(r'(\w+): "\w+\[([^]]*)\]')
STATEMENT = re.compile(r'^ +(\w+)(: "[^"]*")? = ([^;\n]+)', re.MULTILINE)
OWN_OPERATOR = re.compile(r"higher_order\.flex_attention|mm_plus_mm|ops\.(mkl|mkldnn|onednn)\.\w*(linear|conv)")
OWN_KERNEL = re.compile(r"tl\.dot\(|micro_gemm")


def has_own_matmuls(graph: str, generated_code: str) -> bool:
    return bool(OWN_OPERATOR.search(graph) or OWN_KERNEL.search(generated_code))


def read_graph(graph: str) -> tuple[int, list[Operands]]:
    """How many heavy operators it calls, and the operands' sizes (-1 if dynamic) of those that are forward work.

    Those are the ones that do not depend on the incoming gradients, which are named `tangents_N`.
    """
    body = "".join(graph.split("def forward(")[1:2])  # without the graphs of branches and loops
    sizes = {name: sizes_in(text) for name, text in TENSOR.findall(body)}
    from_gradients = {name for name in sizes if name.startswith("tangents_")}
    heavy_calls, forward_work = 0, []
    for name, annotation, value in STATEMENT.findall(body):
        function, _, arguments = value.partition("(")
        used = re.findall(r"\w+", arguments or value)  # what is no call picks one of a call's results
        heavy = HEAVY.fullmatch(function)
        heavy_calls += heavy is not None
        if not from_gradients.isdisjoint(used):
            from_gradients.add(name)
            if not annotation and not heavy:  # a kernel without a result writes to its arguments
                from_gradients.update(argument for argument in used if argument in sizes)
        elif heavy:
            left, right = used[1:3] if heavy["op"] in ("addmm", "baddbmm") else used[:2]
            forward_work.append((sizes.get(left, []), sizes.get(right, [])))
    return heavy_calls, forward_work


def sizes_in(text: str) -> list[int]:
    if inner := re.search(r"\([^()]*\)", text):  # such as Max(1, s77), whose comma parts no sizes
        return sizes_in(text.replace(inner[0], "s"))
    return [int(size) if size.isdigit() else -1 for size in text.split(", ") if size]
