"""CUDA graphs: a capture records operators and has no effect, and a replay runs them again on the same memory."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import _disable_current_modes

aten = torch.ops.aten
capturing = None


class Graph:
    def __init__(self):
        self.calls, self.memory_before = [], {}

    def replay(self):
        with _disable_current_modes(), torch.no_grad():
            for operator, arguments, options, results in self.calls:
                for kept, fresh in zip(results, tensors_in(operator(*arguments, **options)), strict=True):
                    if kept.data_ptr() != fresh.data_ptr():
                        kept.copy_(fresh)


@contextmanager
def capture(graph, stream=None):
    """The operators do run, to learn their results' shapes, so all that they changed is put back."""
    global capturing
    capturing, random_state = graph, torch.get_rng_state()
    try:
        yield
    finally:
        capturing = None
        with _disable_current_modes():
            for storage, content in graph.memory_before.values():
                storage.copy_(content)
        torch.set_rng_state(random_state)


def run(operator, arguments, options, crosses_to_or_from_the_host):
    if capturing is None:
        return operator(*arguments, **options)
    if crosses_to_or_from_the_host or waits_for_the_device(operator, arguments):
        raise RuntimeError(f"CUDA error: {operator} is not permitted when stream is capturing")
    for storage in (tensor.untyped_storage() for tensor in tensors_in([*arguments, *options.values()])):
        if storage.data_ptr() not in capturing.memory_before:
            capturing.memory_before[storage.data_ptr()] = storage, storage.clone()
    result = operator(*arguments, **options)
    if torch.Tag.inplace_view not in operator.tags:  # which changes no memory
        same_memory = map_tensors(torch.Tensor.detach, (arguments, result))
        capturing.calls.append((operator, same_memory[0], options, tensors_in(same_memory[1])))
    return result


def waits_for_the_device(operator, arguments):
    if operator is aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags))


def tensors_in(values):
    """Operators nest only lists and tuples, and torch's pytrees would take most of the time."""
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in tensors_in(value)]
    return [values] if isinstance(values, torch.Tensor) else []


def map_tensors(function, values):
    if isinstance(values, list | tuple):
        return (list if isinstance(values, list) else tuple)([map_tensors(function, value) for value in values])
    return function(values) if isinstance(values, torch.Tensor) else values
