"""Every row of a real job's size on each GPU kernel, where every multiprocessor takes many tiles."""

import pytest
import torch
from support import random_model, relative_error, worst_row_error
from targets import GPU, TOLERANCES, find_target, marked

from symnet_fast.model.folding import fold
from symnet_fast.model.presets import PRESETS

KERNELS = [
    *(f"{kernel}-{precision}" for kernel in ("cuda-gpu.wgmma", "cuda-gpu.mma") for precision in ("fp16", "bf16")),
    "cuda-gpu-fp32",
    *(f"triton-gpu-{precision}" for precision in ("fp16", "bf16", "fp32")),
]


@pytest.mark.decisive
@pytest.mark.parametrize("preset", ["mit-states", "sun"])
@pytest.mark.parametrize("label", marked(KERNELS))
def test_every_row_matches_float64(label, preset):
    """Without a GPU, a few rows rehearse it."""
    if not GPU and (label[-4:], preset) != ("fp16", "mit-states"):
        pytest.skip("too slow without a GPU")
    if GPU and "wgmma" in label and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the wgmma kernel needs an sm_90 GPU")
    (backend, device), sizes = find_target(label), PRESETS[preset]
    images, attributes = (2003, sizes.attributes) if GPU else (5, 3)
    width, hidden = sizes.architecture.embedding_dim, sizes.architecture.hidden_dim
    model = random_model(attributes=attributes, width=width, hidden=hidden).to(device, torch.float64)
    packed = backend.pack(*fold(model).transforms.to(device, torch.float32))
    f, attribute = torch.randn(images, width, device=device), torch.randint(attributes, (images,), device=device)
    tolerance = TOLERANCES[backend.precision]

    got = torch.stack(backend.moving_distances(f, packed))
    exact = torch.cat([torch.stack(model.moving_distances(rows.double())) for rows in f.split(100)], dim=1)
    assert worst_row_error(got[..., None], exact[..., None]) < tolerance  # each (image, attribute) on its own
    assert relative_error(got[1] - got[0], (exact[1] - exact[0]).cpu(), floor=f.norm()) < tolerance
    assert all(torch.equal(torch.stack(backend.moving_distances(f, packed)), got) for _ in range(10 * GPU))
    for decouple, network in ((False, model.couple), (True, model.decouple)):
        moved = backend.transform(f, attribute, packed, decouple)
        assert worst_row_error(moved, network(f.double(), attribute)) < tolerance


@pytest.mark.decisive
@pytest.mark.cuda
def test_every_images_top_pairs_match_float64():
    (backend, device), sizes, images = find_target("cuda-gpu-fp32"), PRESETS["mit-states"], 2003 if GPU else 2
    torch.manual_seed(0)
    by_attribute, by_object = (3 * torch.randn(images, n, device=device) for n in (sizes.attributes, sizes.objects))
    bias = torch.randn(sizes.attributes, sizes.objects, device=device)
    probabilities, attributes, objects = backend.top_pairs(by_attribute, by_object, bias, 5)
    exact = (by_attribute.double()[:, :, None] + by_object[:, None] + bias).flatten(1).softmax(dim=1)
    assert worst_row_error(probabilities, exact.topk(5).values) < TOLERANCES["fp32"]
    named = exact.gather(1, attributes * sizes.objects + objects)
    assert worst_row_error(named, exact.topk(5).values) < TOLERANCES["fp32"]
