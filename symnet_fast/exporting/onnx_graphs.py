"""Changes to an ONNX graph after torch has written it."""

from onnx import GraphProto, compose, helper, parser

# A Loop stacks results of one shape. So the chunks are equal, and the last one repeats a few rows, which are cut off.
_BEFORE = """before () => () <int64[1] zero = {0}, int64[1] one = {1}, int64[1] most = {MOST},
                              int64 first = {0}, int64 step = {1}> {
    count = Shape <end = 1> (INPUT)
    last = Sub (count, one)
    last_or_zero = Max (last, zero)
    full_chunks = Div (last_or_zero, most)
    chunks = Add (full_chunks, one)
    rounded_up = Add (count, full_chunks)
    size = Div (rounded_up, chunks)
    scalar_size = Squeeze (size)
    offsets = Range (first, scalar_size, step)
    turns = Squeeze (chunks)
}"""
_EACH_TURN = """each_turn (int64 turn, bool goes_on) => (bool still_goes_on) {
    still_goes_on = Identity (goes_on)
    start = Mul (turn, size)
    wanted_rows = Add (start, offsets)
    own_rows = Min (wanted_rows, last)
    CHUNK = Gather (INPUT, own_rows)
}"""
_INSIDE = "chunk_"  # before the names of the original graph


def remove_traces(graph: GraphProto) -> None:
    """The stack traces name this machine's folders."""
    for node in graph.node:
        del node.metadata_props[:]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                remove_traces(attribute.g)


def in_chunks(graph: GraphProto, most_rows: int) -> GraphProto:
    """The same function of one input, whose outputs are matrices, as a Loop over at most so many rows at a time."""
    name, inside = graph.input[0].name, compose.add_prefix_graph(graph, _INSIDE)
    body = parser.parse_graph(_EACH_TURN.replace("INPUT", name).replace("CHUNK", inside.input[0].name))
    body.node.extend(inside.node)
    body.initializer.extend(inside.initializer)
    for output in inside.output:
        body.output.append(helper.make_tensor_value_info(output.name, output.type.tensor_type.elem_type, [None, None]))

    whole = parser.parse_graph(_BEFORE.replace("INPUT", name).replace("MOST", str(most_rows)))
    whole.name, names = graph.name, [output.name for output in graph.output]
    whole.input.extend(graph.input)
    whole.output.extend(graph.output)
    whole.node.append(helper.make_node("Loop", ["turns", ""], [f"{own}_stacked" for own in names], body=body))
    for own in names:
        whole.node.append(helper.make_node("Flatten", [f"{own}_stacked"], [f"{own}_padded"], axis=2))
        whole.node.append(helper.make_node("Slice", [f"{own}_padded", "zero", "count"], [own]))
    return whole
