"""What an ONNX graph needs beyond torch's own translation. Importing this needs the `onnx` extra."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from onnx import GraphProto, NodeProto, helper, parser
from onnxscript import opset18 as op

OPSET = 18

# A Loop stacks results of one shape. So the chunks are equal, and the last one repeats a few rows, which are cut off.
# An empty batch takes no turn, because ONNX Runtime's operators may crash on one. The names' prefixes keep them apart
# from torch's.
_BEFORE = """whole () => () <int64[1] all_zero = {0}, int64[1] all_one = {1}, int64[1] all_most = {MOST},
                             int64 all_first = {0}, int64 all_step = {1}> {
    all_count = Shape <end = 1> (INPUT)
    all_last = Sub (all_count, all_one)
    all_full_chunks = Div (all_count, all_most)
    all_chunks = Add (all_full_chunks, all_one)
    all_needed_chunks = Min (all_chunks, all_count)
    all_turns = Squeeze (all_needed_chunks)
    all_rounded_up = Add (all_count, all_full_chunks)
    all_size = Div (all_rounded_up, all_chunks)
    all_scalar_size = Squeeze (all_size)
    all_offsets = Range (all_first, all_scalar_size, all_step)
}"""
_EACH_TURN = """each_turn (int64 own_turn, bool own_goes_on) => (bool own_still_goes_on) {
    own_still_goes_on = Identity (own_goes_on)
    own_start = Mul (own_turn, all_size)
    own_wanted_rows = Add (own_start, all_offsets)
    own_rows = Min (own_wanted_rows, all_last)
    CHUNK = Gather (INPUT, own_rows)
}"""
OF_A_CHUNK = "own_"  # before the names of the input and the outputs of a graph that `in_chunks` takes


def _integers(*values: int) -> Any:
    return op.Constant(value_ints=list(values))


def _log_sigmoid(x: Any) -> Any:
    """The usual logarithm of a sigmoid is -inf for an unlikely attribute."""
    return op.Neg(op.Softplus(op.Neg(x)))


def _mean(x: Any, dim: Sequence[int], keepdim: bool = False, dtype: int = -1) -> Any:
    """ONNX Runtime pools a feature map in the convolutions' own layout, but would rearrange it for ReduceMean."""
    if len(x.shape) == 4 and sorted(axis % 4 for axis in dim) == [2, 3]:
        return op.GlobalAveragePool(x) if keepdim else op.Flatten(op.GlobalAveragePool(x))
    return op.ReduceMean(x, _integers(*dim), keepdims=keepdim)


def _stable_sort(x: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """TopK keeps equal values in their order."""
    return op.TopK(x, op.Gather(op.Shape(x), _integers(dim)), axis=dim, largest=descending)


TRANSLATIONS: dict[Callable[..., Any], Any] = {
    torch.ops.aten.log_sigmoid.default: _log_sigmoid,
    torch.ops.aten.mean.dim: _mean,
    torch.ops.aten.sort.stable: _stable_sort,
}


def remove_traces(graph: GraphProto) -> None:
    """The stack traces name this machine's folders."""
    for node in _nodes(graph):
        del node.metadata_props[:]


def _nodes(graph: GraphProto) -> Iterator[NodeProto]:
    """Those inside loops too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def in_chunks(graph: GraphProto, most_rows: int) -> GraphProto:
    """The same function of one input, whose outputs are matrices, as a Loop over at most so many rows at a time."""
    whole_inputs, whole_outputs = copy.deepcopy([*graph.input]), copy.deepcopy([*graph.output])
    for value in (*whole_inputs, *whole_outputs):
        value.name = value.name.removeprefix(OF_A_CHUNK)
    name = whole_inputs[0].name

    body = parser.parse_graph(_EACH_TURN.replace("INPUT", name).replace("CHUNK", graph.input[0].name))
    body.node.extend(graph.node)
    used = {name for node in _nodes(graph) for name in node.input} | {output.name for output in graph.output}
    body.initializer.extend(own for own in graph.initializer if own.name in used)  # a runtime warns of others
    for output in graph.output:
        matrix = output.type.tensor_type  # its width is all that shapes the result of no turns
        width = matrix.shape.dim[1].dim_value
        body.output.append(helper.make_tensor_value_info(output.name, matrix.elem_type, [None, width]))

    whole = parser.parse_graph(_BEFORE.replace("INPUT", name).replace("MOST", str(most_rows)))
    whole.input.extend(whole_inputs)
    whole.output.extend(whole_outputs)
    names = [output.name for output in whole_outputs]
    whole.node.append(helper.make_node("Loop", ["all_turns", ""], [f"all_stacked_{own}" for own in names], body=body))
    for own in names:
        whole.node.append(helper.make_node("Flatten", [f"all_stacked_{own}"], [f"all_padded_{own}"], axis=2))
        whole.node.append(helper.make_node("Slice", [f"all_padded_{own}", "all_zero", "all_count"], [own]))
    return whole
