"""What the GPU backends promise beyond their arithmetic. With no GPU, the emulator runs the tests that it can."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import random_model, relative_error
from targets import CUDA_DEVICE, GPU, DeviceArray, marked, require_backend

import symnet_fast
from symnet_fast import _C, Scorer
from symnet_fast.model.folding import fold
from symnet_fast.ops import backends, cuda_backend

pytestmark = pytest.mark.gpu
ops = torch.ops.symnet_fast


@pytest.fixture(params=marked(["cuda", "triton"]))
def scorer(request):
    require_backend(request.param)
    return Scorer(random_model(attributes=7, width=40, hidden=70), CUDA_DEVICE, "fp16", request.param)


@pytest.fixture(params=marked(["cuda"]))
def weights():
    require_backend("cuda")
    return fold(random_model()).transforms.to(CUDA_DEVICE, torch.float32)


def randn(*size):
    return torch.randn(size, device=CUDA_DEVICE)


def everything(scorer, features):
    attribute = torch.arange(features.shape[0], device=features.device) % 7
    return scorer.rmd(features), *scorer.top_pairs(features, 3), scorer.couple(scorer.embed(features), attribute)


def same(got, wanted):
    return all(torch.equal(a, b) for a, b in zip(got, wanted, strict=True))


def test_results_repeat_bit_for_bit(scorer):
    features = randn(5000 if GPU else 20, 12)
    first = everything(scorer, features)
    assert all(same(everything(scorer, features), first) for _ in range(30 if GPU else 1))


def test_torch_compile_takes_the_scorer_in_one_graph(scorer):
    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, backend="inductor" if GPU else "aot_eager")
    for images in (3, 8):
        features = randn(images, 12)
        torch.testing.assert_close(compiled(scorer, features), everything(scorer, features), rtol=1e-3, atol=1e-3)


def test_a_scorer_can_be_pickled(scorer):
    features = randn(4, 12)
    assert same(everything(pickle.loads(pickle.dumps(scorer)), features), everything(scorer, features))


def test_threads_share_a_scorer_on_streams_of_their_own(scorer):
    if scorer.backend == "triton" and not GPU:
        pytest.skip("Triton's interpreter is not thread-safe")
    batches = [randn(1 + 3 * number, 12) for number in range(8)]
    alone = [[result.cpu() for result in everything(scorer, batch)] for batch in batches]

    def work(batch):
        with torch.cuda.stream(torch.cuda.Stream() if batch.is_cuda else None):
            return [result.cpu() for result in everything(scorer, batch)]

    with ThreadPoolExecutor(4) as pool:
        assert all(map(same, pool.map(work, batches), alone))


@pytest.mark.hardware
def test_the_kernels_follow_the_current_stream(scorer):
    features, late = randn(9, 12), torch.zeros(9, 12, device=CUDA_DEVICE)
    wanted = scorer.top_pairs(features, 3)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # a kernel on any other stream would run before its input is ready
        got = scorer.top_pairs(late.copy_(features), 3)
    torch.cuda.synchronize()
    assert same(got, wanted)


@pytest.mark.hardware
def test_a_graph_replays_on_new_input_even_if_it_overflows(scorer):
    features, graph = randn(9, 12), torch.cuda.CUDAGraph()
    everything(scorer, features)
    with torch.cuda.graph(graph):
        captured = everything(scorer, features)
    features.copy_(randn(9, 12))[4] *= 1e6
    graph.replay()
    assert captured[0].isfinite().all()
    torch.testing.assert_close(captured, everything(scorer, features), rtol=1e-3, atol=1e-3)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
def test_a_gpu_other_than_the_current_one(scorer):
    other = Scorer(random_model(attributes=7, width=40, hidden=70), "cuda:1", "fp16", scorer.backend)
    features = torch.randn(9, 12)
    assert relative_error(other.rmd(features), scorer.rmd(features).cpu().double()) < 1e-3
    assert torch.cuda.current_device() == 0


@pytest.mark.hardware
def test_offsets_beyond_32_bits():
    """One test, so that parallel workers do not each take the memory."""
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("this needs 20 GiB of GPU memory")
    for name in ("cuda", "triton"):
        for attributes, width in ((1024, 2), (1, 1024)):
            check_the_last_of_many_rows(name, attributes, width)
            torch.cuda.empty_cache()


def check_the_last_of_many_rows(name, attributes, width):
    backend = backends.resolve(CUDA_DEVICE, "fp16", name).operators
    model = random_model(attributes=attributes, width=width, hidden=3)
    packed = backend.pack(*fold(model).transforms.to(CUDA_DEVICE, torch.float32))
    f = randn((1 << 21) + 9, width)
    attribute = torch.zeros(len(f), dtype=torch.int64, device=CUDA_DEVICE)
    minus = backend.moving_distances(f, packed)[1][-5:].cpu()
    assert relative_error(minus, model.double().moving_distances(f[-5:].cpu().double())[1]) < 1e-3
    moved = backend.transform(f, attribute, packed, False)[-5:]
    assert relative_error(moved, model.couple(f[-5:].cpu().double(), attribute[-5:].cpu())) < 1e-3


@pytest.mark.hardware
@pytest.mark.parametrize("name", ["cuda", "triton"])
def test_fp16_names_the_same_top_pair_on_real_data(name, test_data, tmp_path):
    folder = test_data / "fashion"
    features = folder / "resnet18.npy"
    model = symnet_fast.train(folder / "labels.csv", features=features, out=tmp_path / "m", epochs=5, device="cuda")
    half, full = (Scorer(model, "cuda", precision, name) for precision in ("auto", "fp32"))
    rows = np.load(features)
    got, wanted = half.top_pairs(rows, 1), full.top_pairs(rows, 1)
    assert half.precision == "fp16"
    assert ((got.attributes == wanted.attributes) & (got.objects == wanted.objects)).float().mean() >= 0.995
    assert (
        relative_error(half.rmd(rows[:500]), copy.deepcopy(model).cpu().double().rmd(torch.tensor(rows[:500]))) < 1e-3
    )


@pytest.mark.cuda_device
@pytest.mark.parametrize(
    ("variable", "dtype", "fused"),
    [("torch", torch.float32, False), ("cuda", torch.float64, False)]
    + [("cuda", dtype, True) for dtype in (torch.float32, torch.float16, torch.bfloat16)],
)
def test_the_public_operators_reach_the_cuda_kernels(monkeypatch, weights, variable, dtype, fused):
    monkeypatch.setenv("SYMNET_GPU_BACKEND", variable)
    weights = weights.to(CUDA_DEVICE, dtype)
    f, attribute = randn(6, 20).to(weights.gate.dtype), torch.arange(6, device=CUDA_DEVICE) % 5
    packed = ops.pack(*weights)
    assert any(tensor.ndim == 4 for tensor in packed) == fused  # the kernels' tiles
    distances = ops.moving_distances(f, *weights)
    moved = ops.transform(f, attribute, *weights, True)
    monkeypatch.delenv("SYMNET_GPU_BACKEND")  # packed weights go back to whichever backend made them
    assert same(ops.moving_distances_packed(f, packed), distances)
    assert torch.equal(ops.transform_packed(f, attribute, packed, True), moved)
    exact = torch.stack(random_model().double().moving_distances(f.cpu().double()))
    assert relative_error(torch.stack(distances), exact) < {torch.float16: 1e-3, torch.bfloat16: 1e-2}.get(dtype, 1e-5)


@pytest.mark.cuda
@pytest.mark.parametrize("width", [1, 64, 65, 200, 300, 305, 500, 700, 1024])
def test_the_cuda_fake_pack_has_the_real_layout(width):
    require_backend("cuda")
    plain = fold(random_model(attributes=2, width=width, hidden=65)).transforms.to(CUDA_DEVICE, torch.float32)
    torch.library.opcheck(cuda_backend.kernels.pack_as.default, (*plain, "bf16"), test_utils="test_faketensor")


def test_cuda_packed_weights_off_their_alignment(weights):
    packed, f = cuda_backend.kernels.pack_as(*weights, "fp16"), randn(3, 20)
    shifted = [t.new_empty(t.numel() + 1)[1:].view(t.shape).copy_(t) for t in packed]
    assert same(*(cuda_backend.kernels.moving_distances_packed(f, each) for each in (shifted, packed)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"strides": (4, 12)}, "contiguous"),
        ({"typestr": ">f4"}, "dtype float32"),
        ({"shape": (4, 5)}, r"shape \[3, 5\]"),
        ({"mask": "given"}, "no mask"),
    ],
)
def test_a_cuda_array_that_does_not_fit_is_an_error(weights, changes, message):
    packed = _C.cuda.pack(*map(DeviceArray, weights))
    with pytest.raises(ValueError, match=f"plus must .*{message}"):
        _C.cuda.moving_distances(
            DeviceArray(randn(3, 20)), packed, DeviceArray(randn(3, 5), **changes), DeviceArray(randn(3, 5))
        )


def test_other_mistakes_with_cuda_arrays(weights):
    arrays = list(map(DeviceArray, weights))
    packed, f, out = _C.cuda.pack(*arrays), DeviceArray(randn(3, 20)), DeviceArray(randn(3, 5))
    attribute = DeviceArray(torch.arange(3, device=CUDA_DEVICE))
    read_only = DeviceArray(out.tensor, data=(out.tensor.data_ptr(), True))
    off_alignment = DeviceArray(randn(61)[1:].view(3, 20))
    mistakes = {
        "have a __cuda_array_interface__": lambda: _C.cuda.moving_distances(np.ones((3, 20), "f4"), packed, out, out),
        "be writable": lambda: _C.cuda.moving_distances(f, packed, read_only, out),
        "not overlap": lambda: _C.cuda.transform(f, attribute, packed, False, f),
        "precision must be": lambda: _C.cuda.pack(*arrays, precision="fp8"),
        "kernel must be": lambda: _C.cuda.moving_distances(f, packed, out, out, kernel="best"),
        "wgmma kernel cannot run": lambda: _C.cuda.moving_distances(off_alignment, packed, out, out, kernel="wgmma"),
        "not fp32": lambda: _C.cuda.moving_distances(
            f, _C.cuda.pack(*arrays, precision="fp32"), out, out, kernel="mma"
        ),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ValueError, match=message):
            mistake()


@pytest.mark.hardware
def test_cuda_arrays_are_waited_for(weights):
    packed, f, late = _C.cuda.pack(*weights), randn(3, 20), torch.zeros(3, 20, device=CUDA_DEVICE)
    wanted, got, producer, consumer = randn(2, 3, 5), randn(2, 3, 5), torch.cuda.Stream(), torch.cuda.Stream()
    _C.cuda.moving_distances(f, packed, *wanted)
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(200_000_000)
        late.copy_(f)
    _C.cuda.moving_distances(DeviceArray(late, stream=producer.cuda_stream), packed, *got, stream=consumer.cuda_stream)
    torch.cuda.synchronize()
    assert torch.equal(got, wanted)
