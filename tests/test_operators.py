"""`torch.ops.symnet_fast` as a citizen of torch: opcheck, gradients, compilation and TorchScript."""

import io
import os
import subprocess
import sys

import pytest
import torch
from support import random_model, relative_error, strided
from targets import on_hardware

from symnet_fast import _C
from symnet_fast.model.folding import fold
from symnet_fast.ops import torch_operators

ops = torch.ops.symnet_fast
PLACES = ["cpu", *on_hardware("gpu-torch", "gpu-cuda")]
NAMES = ["pack", "moving_distances", "moving_distances_packed", "transform", "transform_packed", "top_pairs"]


def device_for(place, monkeypatch):
    monkeypatch.setenv("SYMNET_GPU_BACKEND", place.partition("-")[2])
    return "cpu" if place == "cpu" else "cuda"


def arguments_of(name, device="cpu", images=3, layout=torch.clone):
    weights = [layout(t) for t in fold(random_model()).transforms.to(device, torch.float32)]
    f, attribute = layout(torch.randn(images, 20, device=device)), torch.randint(5, (images,), device=device)
    packed = ops.pack(*weights)
    if name in ("moving_distances", "transform"):
        f, *weights = (tensor.requires_grad_() for tensor in (f, *weights))
    return {
        "pack": tuple(weights),
        "moving_distances": (f, *weights),
        "moving_distances_packed": (f, packed),
        "transform": (f, attribute, *weights, True),
        "transform_packed": (f, attribute, packed, False),
        "top_pairs": (*(layout(torch.randn(s, device=device)) for s in ((images, 5), (images, 4), (5, 4))), 3),
    }[name]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("images", "layout"), [(3, torch.clone), (2, strided), (0, torch.clone)])
@pytest.mark.parametrize("name", NAMES)
def test_opcheck(name, images, layout, place, monkeypatch):
    device = device_for(place, monkeypatch)
    results = torch.library.opcheck(getattr(ops, name).default, arguments_of(name, device, images, layout))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_opcheck_of_the_operators_that_run_only_on_the_cpu(precision):
    plain, x, (*scores, k) = arguments_of("pack"), strided(torch.randn(3, 20)), arguments_of("top_pairs")
    layer = plain[2][0], plain[1][0, 0]
    for op, arguments in [
        (ops.pack_as, (*plain, precision)),
        (ops.moving_distances_packed, (x, ops.pack_as(*plain, precision))),
        (ops.pack_linear, layer),
        (ops.linear_packed, (x, ops.pack_linear(*layer), True)),
        (ops.top_pairs_among, (*scores, torch.tensor([1, 4, 7, 19]), k)),
    ]:
        assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", NAMES)
def test_arguments_on_different_devices_are_an_error(name):
    first, *rest = arguments_of(name)
    with pytest.raises(ValueError, match="must be on"):
        getattr(ops, name)(first.to("meta"), *rest)


@pytest.mark.parametrize("name", NAMES[1:])
def test_the_kernel_for_other_devices_agrees_with_the_cpu_kernel(name):
    """Reaches that kernel with CPU tensors by naming its dispatch key."""
    op, arguments = getattr(ops, name).default, arguments_of(name)
    plain = [
        list(fold(random_model()).transforms.to("cpu", torch.float32)) if isinstance(a, list) else a for a in arguments
    ]
    with torch.no_grad():
        elsewhere = op.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *plain)
        torch.testing.assert_close(elsewhere, op(*arguments))


def test_gradients_match_the_reference(monkeypatch):
    monkeypatch.setattr(torch_operators, "grid_blocks", lambda f, _: [slice(0, 2), slice(2, None)])
    model = random_model().double()
    f, attribute, *weights, _ = arguments_of("transform", images=5)
    exact_f, *exact_weights = exact = [t.detach().double().requires_grad_() for t in (f, *weights)]
    got = torch.cat([*ops.moving_distances(f, *weights), ops.transform(f, attribute, *weights, True)], dim=1)
    upstream = torch.randn_like(got)
    gradients = torch.autograd.grad(got, (f, *weights), upstream)

    gate, shift, w1, w2, bias = (t[:, None] for t in exact_weights)
    moved = ((exact_f[:, None] * gate) @ w1.mT + shift).relu() @ w2.mT + bias[:, None]  # [2, B, A, D]
    folded = torch.cat([*(moved - exact_f[:, None]).norm(dim=3), moved[1, range(5), attribute]], dim=1)
    for gradient, wanted in zip(gradients, torch.autograd.grad(folded, exact, upstream.double()), strict=True):
        assert relative_error(gradient, wanted) < 1e-5
    reference = torch.cat([*model.moving_distances(exact_f), model.decouple(exact_f, attribute)], dim=1)
    assert relative_error(gradients[0], torch.autograd.grad(reference, exact_f, upstream.double())[0]) < 1e-5


@pytest.mark.parametrize("name", ["moving_distances", "transform"])
def test_float64_runs_in_plain_torch_and_passes_gradcheck(name):
    op, single = getattr(ops, name).default, arguments_of(name, images=2)
    double = tuple(a.detach().double().requires_grad_() if getattr(a, "requires_grad", False) else a for a in single)
    torch.testing.assert_close(op(*double), op(*single), check_dtype=False)
    assert torch.autograd.gradcheck(op, double, fast_mode=True)
    assert set(torch.library.opcheck(op, double).values()) == {"SUCCESS"}


@pytest.mark.parametrize("place", PLACES)
def test_the_inference_operators_do_not_pretend_to_have_gradients(place, monkeypatch):
    f, packed = arguments_of("moving_distances_packed", device_for(place, monkeypatch))
    assert not any(result.requires_grad for result in ops.moving_distances_packed(f.requires_grad_(), packed))


def test_the_gradient_at_a_zero_distance_is_finite():
    f, gate, shift, w1, w2, bias = inputs = arguments_of("moving_distances", images=1)
    with torch.no_grad():
        w2.zero_()
        bias.copy_(f)
    plus, minus = ops.moving_distances(f, gate, shift, w1, w2, bias)
    assert not plus.any()
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad((plus + minus).sum(), inputs))


def rmd(f: torch.Tensor, packed: list[torch.Tensor]) -> torch.Tensor:
    plus, minus = torch.ops.symnet_fast.moving_distances_packed(f, packed)
    return minus - plus


def test_torch_compile_traces_any_batch_size_in_one_graph():
    compiled = torch.compile(rmd, fullgraph=True, dynamic=True, backend="aot_eager")
    for images in (3, 8):
        arguments = arguments_of("moving_distances_packed", images=images)
        assert torch.equal(compiled(*arguments), rmd(*arguments))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_saves_and_runs_the_operators():
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(rmd), file)
    file.seek(0)
    arguments = arguments_of("moving_distances_packed")
    assert torch.equal(torch.jit.load(file)(*arguments), rmd(*arguments))


WIDEST = next(name for name, isa in _C.build_info()["instruction_sets"].items() if isa["supported"])


@pytest.mark.parametrize(
    ("isa", "printed"), [("", f"cpu {WIDEST}"), ("portable", "cpu portable"), ("sse9", "'sse9' is not available")]
)
def test_the_environment_chooses_the_instruction_set(isa, printed):
    program = """
from symnet_fast import Scorer, SymNet, SymNetError, _C
try:
    print(Scorer(SymNet.from_preset("ut-zappos")).backend, _C.instruction_set())
except SymNetError as error:
    print(error)
"""
    environment = os.environ | {"SYMNET_CPU_ISA": isa}
    assert printed in subprocess.check_output([sys.executable, "-P", "-c", program], env=environment, text=True)
