"""The blocked and the Triton backward passes, against autograd in float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import relative_error, seeds, strided, worst_row_error
from targets import CUDA_DEVICE, GPU, marked, on_hardware, require_backend

from symnet_fast.model.presets import PRESETS
from symnet_fast.ops import backward, torch_operators
from symnet_fast.ops.weights import PRECISIONS, TransformWeights

ops = torch.ops.symnet_fast
TARGETS = ["torch-fp32", "triton.gpu-fp32", "triton.gpu-fp16", *["triton.gpu-bf16"] * GPU]
TOLERANCES = {"fp32": 1e-5, "fp16": 2e-3, "bf16": 2e-2}


def random_inputs(seed, images, attributes, width, hidden):
    """Values are multiples of 1/8 and shifts are not, so that no rounding moves a unit across the ReLU's corner."""
    torch.manual_seed(seed)
    shapes = [(images, width), (2, attributes, width), (2, attributes, hidden), (2, hidden, width), (2, width, hidden)]
    f, gate, shift, w1, w2 = (torch.randint(-8, 9, shape).double() / 8 for shape in shapes)
    return f, TransformWeights(gate, shift + 2**-10, w1, w2 / 4, torch.randn(2, width).float().double())


def by_autograd(f, weights, attribute, upstream):
    f, *weights = inputs = [tensor.clone().requires_grad_() for tensor in (f, *weights)]
    gate, shift, w1, w2, bias = (tensor[:, None] for tensor in weights)
    moved = ((f[:, None] * gate) @ w1.mT + shift).relu() @ w2.mT + bias[:, None]  # [2, B, A, D]
    result = (moved - f[:, None]).norm(dim=3) if attribute is None else moved[1, range(len(f)), attribute]
    return torch.autograd.grad(result, inputs, upstream)


def by_target(target, f, weights, attribute, upstream):
    name, precision = target.split("-")
    device, pull_back = torch.device("cpu"), backward.pull_back_rows
    if name != "torch":
        require_backend("triton")
        from symnet_fast.ops import triton_operators

        device, pull_back = CUDA_DEVICE, triton_operators.pull_back_rows
    f, upstream = (strided(tensor.to(device, torch.float32)) for tensor in (f, upstream))
    weights = TransformWeights(*map(strided, weights.to(device, PRECISIONS[precision])))
    if attribute is None:
        return backward.distances(upstream, f, weights, pull_back)
    return backward.transform(upstream, f, attribute.to(device), weights, 1, pull_back)


@pytest.mark.parametrize("of_distances", [True, False])
@pytest.mark.parametrize("target", marked(TARGETS))
@settings(max_examples=8)
@given(seeds, st.sampled_from([0, 1, 5, 35]), st.integers(1, 4), *[st.sampled_from([1, 7, 64, 67])] * 2)
def test_every_gradient(target, of_distances, seed, images, attributes, width, hidden):
    f, weights = random_inputs(seed, images, attributes, width, hidden)
    attribute = None if of_distances else torch.randint(attributes, (images,))
    upstream = torch.randn((2, images, attributes) if of_distances else f.shape).double()
    got, exact = by_target(target, f, weights, attribute, upstream), by_autograd(f, weights, attribute, upstream)
    for gradient, wanted in zip(got, exact, strict=True):  # the floor allows for sums that cancel
        assert relative_error(gradient, wanted, floor=upstream.norm()) < TOLERANCES[target[-4:]]


@pytest.mark.parametrize("target", marked(TARGETS))
def test_blocks_spans_tiny_gradients_and_a_zero_distance(target, monkeypatch):
    monkeypatch.setattr(torch_operators, "grid_blocks", lambda f, _: [slice(0, 2), slice(2, None)])
    if target != "torch-fp32":
        require_backend("triton")
        monkeypatch.setattr("symnet_fast.kernels.launch_backward.SPAN", 128)
    f, weights = random_inputs(0, 50, 3, 9, 11)
    weights.w2[0], weights.bias[0] = 0, f[4]
    upstream = 1e-12 * torch.randn(2, 50, 3).double()
    got, exact = by_target(target, f, weights, None, upstream), by_autograd(f, weights, None, upstream)
    wide = [place for place, gradient in enumerate(got) if gradient.dtype != torch.float16]  # fp16 cannot hold these
    assert max(relative_error(got[place], exact[place]) for place in wide) < TOLERANCES[target[-4:]]


@pytest.mark.decisive
@pytest.mark.parametrize("preset", ["mit-states", "sun"])
@pytest.mark.parametrize("target", marked(TARGETS[1:]))
def test_every_gradient_at_full_size(target, preset):
    """Without a GPU, a few rows rehearse it."""
    if not GPU and (target, preset) != ("triton.gpu-fp16", "mit-states"):
        pytest.skip("too slow without a GPU")
    sizes = PRESETS[preset]
    images, attributes = (2003, sizes.attributes) if GPU else (3, 2)
    f, weights = random_inputs(0, images, attributes, sizes.architecture.embedding_dim, sizes.architecture.hidden_dim)
    upstream = torch.randn(2, images, attributes).double()
    on_device = weights.to(CUDA_DEVICE, torch.float64)
    blocks = zip(f.to(CUDA_DEVICE).split(100), upstream.to(CUDA_DEVICE).split(100, dim=1), strict=True)
    of_rows, *of_weights = zip(*(by_autograd(rows, on_device, None, part) for rows, part in blocks), strict=True)
    exact = [torch.cat(of_rows).cpu(), *(sum(parts).cpu() for parts in of_weights)]
    got, tolerance = by_target(target, f, weights, None, upstream), TOLERANCES[target[-4:]]
    for gradient, wanted in zip(got, exact, strict=True):
        assert relative_error(gradient, wanted, floor=upstream.norm()) < tolerance
    assert worst_row_error(got[0], exact[0]) < 2 * tolerance


def loss_of(x, attribute, *weights):
    f = x @ torch.eye(x.shape[1]).to(x)  # which autocast lowers
    plus, minus = ops.moving_distances(f, *weights)
    return (minus - plus).square().mean() + ops.transform(f, attribute, *weights, True).square().mean()


@pytest.mark.parametrize("place", ["cpu", *on_hardware("gpu-torch", "gpu-triton", "gpu-cuda")])
@pytest.mark.parametrize(("autocast", "compiled"), [(True, False), (False, True), (True, True)])
def test_gradients_under_autocast_and_compile(place, autocast, compiled, monkeypatch):
    monkeypatch.setenv("SYMNET_GPU_BACKEND", place.partition("-")[2])
    device, (f, weights), attribute = (
        "cpu" if place == "cpu" else "cuda",
        random_inputs(0, 6, 3, 9, 11),
        torch.arange(6) % 3,
    )
    exact = [tensor.requires_grad_() for tensor in (f, *weights)]
    wanted = torch.autograd.grad(loss_of(exact[0], attribute, *exact[1:]), exact, create_graph=True)
    inputs = [tensor.detach().to(device, torch.float32).requires_grad_() for tensor in exact]
    run = torch.compile(loss_of, fullgraph=True, backend="aot_eager") if compiled else loss_of
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        loss = run(inputs[0], attribute.to(device), *inputs[1:])
        got = torch.autograd.grad(loss, inputs)
    assert loss.dtype == torch.float32
    errors = [relative_error(a, b.detach()) for a, b in zip(got, wanted, strict=True)]
    assert errors[0] < TOLERANCES["bf16" if autocast else "fp32"]
    assert max(errors[1:]) < TOLERANCES["bf16" if autocast and place != "cpu" else "fp32"]


def test_second_derivatives():
    f, weights = random_inputs(0, 2, 2, 3, 4)
    assert torch.autograd.gradgradcheck(
        ops.moving_distances, [t.requires_grad_() for t in (f, *weights)], fast_mode=True
    )
