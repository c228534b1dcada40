"""Properties that every backend must have, against the reference model in float64."""

from dataclasses import dataclass

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import random_model, relative_error, seeds, strided, torch_threads
from targets import EMULATED, FP32_TARGETS, GPU, HALF_TARGETS, ROUNDED_TARGETS, TOLERANCES, find_target, marked

from symnet_fast import SymNet
from symnet_fast.model.folding import fold

TOLERANCE = TOLERANCES["fp32"]
FP16_TARGETS = [label for label in HALF_TARGETS if label.endswith("fp16")]


@pytest.fixture(scope="module", params=marked(FP32_TARGETS + HALF_TARGETS + ROUNDED_TARGETS))
def target(request):
    return find_target(request.param)


@pytest.fixture(scope="module", params=marked(FP32_TARGETS))
def fp32_target(request):
    """Ranking and argument checks do not depend on the precision."""
    return find_target(request.param)


@dataclass
class Case:
    seed: int = 0
    images: int = 3
    attributes: int = 5
    width: int = 20
    hidden: int = 24

    def build(self, target):
        backend, device = target
        if backend.name == "triton" and GPU and self.width <= 70:  # every width is seconds of compiling
            self.width = max(width for width in (1, 20, 33) if width <= self.width)
        model = random_model(self.seed, self.attributes, width=self.width, hidden=self.hidden).double()
        weights = fold(model).transforms.to(device, torch.float32)
        f, attribute = torch.randn(self.images, self.width), torch.randint(self.attributes, (self.images,))
        return model, weights, backend.pack(*weights), f.to(device), attribute.to(device)


def cases(least_images=0):
    sizes = st.integers(least_images, 9), st.integers(1, 13), st.integers(1, 70), st.integers(1, 70)
    return st.builds(Case, seeds, *sizes)


def run_all(backend, f, attribute, packed):
    """d+, d-, CoN's output and DecoN's, side by side."""
    moved = [backend.transform(f, attribute, packed, decouple) for decouple in (False, True)]
    return torch.cat([*backend.moving_distances(f, packed), *moved], dim=1).cpu()


def assert_same(backend, got, expected):
    if backend.name in ("cpu", "cuda"):
        assert torch.equal(got, expected)
    else:
        assert relative_error(got, expected.double()) < TOLERANCES[backend.precision]


@given(case=cases())
@example(case=Case(images=0))
@example(case=Case(images=1, attributes=1, width=1, hidden=1))
@example(case=Case(images=1, attributes=115, width=33, hidden=17))
@example(case=Case(images=129, attributes=2, width=17, hidden=15))
@example(case=Case(images=2, attributes=7, width=151, hidden=513))
@example(case=Case(images=2, attributes=3, width=300, hidden=257))
@example(case=Case(images=2, attributes=3, width=321, hidden=20))
@example(case=Case(images=1, attributes=2, width=1030, hidden=18))
@example(case=Case(images=100, attributes=2, width=70, hidden=70))
def test_distances_and_transforms_match_the_reference(target, case):
    backend, _ = target
    if backend.name == "cuda" and case.width > 1024:
        with pytest.raises(ValueError, match="up to 1024 wide, got 1030"):
            case.build(target)
        return
    model, _, packed, f, attribute = case.build(target)
    exact_f = f.cpu().double()
    for got, exact in zip(backend.moving_distances(f, packed), model.moving_distances(exact_f), strict=True):
        assert got.dtype == torch.float32
        assert relative_error(got, exact, floor=exact_f.norm()) < TOLERANCES[backend.precision]
    for decouple, network in ((False, model.couple), (True, model.decouple)):
        got = backend.transform(f, attribute, packed, decouple)
        assert (
            relative_error(got, network(exact_f, attribute.cpu()), floor=exact_f.norm()) < TOLERANCES[backend.precision]
        )


@pytest.mark.parametrize("preset", ["mit-states", "ut-zappos", "apy", "sun", "cgqa"])
def test_benchmark_shapes_match_the_reference(target, preset):
    backend, device = target
    if (EMULATED or (backend.name == "triton" and not GPU)) and preset not in ("ut-zappos", "apy"):
        pytest.skip("too slow without a GPU")
    torch.manual_seed(0)
    model = SymNet.from_preset(preset).double().requires_grad_(False)
    f = torch.randn(2, model.architecture.embedding_dim)
    packed = backend.pack(*fold(model).transforms.to(device, torch.float32))
    got = torch.stack(backend.moving_distances(f.to(device), packed))
    assert relative_error(got, torch.stack(model.moving_distances(f.double()))) < TOLERANCES[backend.precision]


@settings(max_examples=10)
@given(case=cases())
def test_memory_layout_does_not_matter(target, case):
    backend, _ = target
    _, weights, packed, f, attribute = case.build(target)
    scattered = [strided(t) if isinstance(t, torch.Tensor) else t for t in backend.pack(*map(strided, weights))]
    assert_same(
        backend, run_all(backend, strided(f), strided(attribute), scattered), run_all(backend, f, attribute, packed)
    )


@pytest.mark.parametrize("label", [label for label in FP32_TARGETS + ROUNDED_TARGETS if "gpu" not in label])
@settings(max_examples=10)
@given(case=cases(), threads=st.integers(2, 9))
@example(case=Case(images=1, attributes=115), threads=7)
@example(case=Case(images=1, attributes=1), threads=33)
def test_thread_count_does_not_matter(label, case, threads):
    backend, _ = target = find_target(label)
    _, _, packed, f, attribute = case.build(target)
    with torch_threads(1):
        alone = run_all(backend, f, attribute, packed)
    with torch_threads(threads):
        assert_same(backend, run_all(backend, f, attribute, packed), alone)


@settings(max_examples=10)
@given(case=cases(), cut=st.integers(0, 9))
@example(case=Case(images=40, attributes=7), cut=13)
def test_splitting_and_permuting_a_batch_do_not_matter(target, case, cut):
    backend, _ = target
    _, _, packed, f, attribute = case.build(target)
    order = torch.randperm(case.images)
    parts = [run_all(backend, f[rows], attribute[rows], packed) for rows in (order[:cut], order[cut:])]
    assert_same(backend, torch.cat(parts), run_all(backend, f, attribute, packed)[order])


@pytest.mark.filterwarnings("ignore:invalid value")  # NumPy's, from Triton's interpreter
@settings(max_examples=10)
@given(case=cases(least_images=1), place=seeds, poison=st.sampled_from([torch.nan, torch.inf]))
def test_a_bad_row_spoils_only_itself(target, case, place, poison):
    backend, _ = target
    _, _, packed, f, attribute = case.build(target)
    clean, row = run_all(backend, f, attribute, packed), place % case.images
    f[row, place % case.width] = poison
    spoiled, others = run_all(backend, f, attribute, packed), torch.arange(case.images) != row
    assert_same(backend, spoiled[others], clean[others])
    assert not spoiled[row, : 2 * case.attributes].isfinite().any()
    assert poison == torch.inf or spoiled[row].isnan().all()


OVERFLOWS = {  # each leaves fp16's range in another place, in every row
    "input": lambda f, w: (f.fill_(1e5), w.w1.fill_(-1e-4), w.shift.fill_(2000), w.w2.fill_(100)),  # units reach -inf
    "hidden": lambda f, w: w.shift.fill_(1e6),
    "w1": lambda f, w: (f.fill_(1e-4), w.w1[:, 3, 0].fill_(-1e5), w.shift[:, :, 3].fill_(1000)),
    "product": lambda f, w: (f.fill_(100), w.w1[:, 3].fill_(-100), w.shift[:, :, 3].fill_(1e6)),
    "w2": lambda f, w: w.w2[:, 7, 3].fill_(1e5),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, from Triton's interpreter
@pytest.mark.parametrize("label", marked(["torch--fp16", *FP16_TARGETS]))
@pytest.mark.parametrize("place", OVERFLOWS)
def test_fp16_overflow_is_redone_in_fp32(label, place):
    backend, _ = target = find_target(label)
    _, weights, _, f, attribute = Case(images=4).build(target)
    OVERFLOWS[place](f, weights)
    exact_backend, exact_weights = find_target("torch--fp64")[0], weights.to("cpu", torch.float64)
    exact = run_all(exact_backend, f.cpu().double(), attribute.cpu(), exact_weights)
    assert relative_error(run_all(backend, f, attribute, backend.pack(*weights)), exact) < TOLERANCE


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("label", marked(FP16_TARGETS))
def test_only_the_rows_that_overflow_are_redone(label):
    backend, _ = target = find_target(label)
    model, _, packed, f, attribute = Case(images=120).build(target)
    clean, huge = run_all(backend, f, attribute, packed), torch.isin(torch.arange(120), torch.tensor([0, 57, 119]))
    f[huge] *= 1e6
    got = run_all(backend, f, attribute, packed)
    assert torch.equal(got[~huge], clean[~huge])
    assert relative_error(got[huge, :10], torch.cat(model.moving_distances(f[huge].cpu().double()), 1)) < TOLERANCE


def pair_problem(seed, images, attributes, objects, spread=3.0):
    torch.manual_seed(seed)
    bias = torch.randn(attributes, objects).masked_fill(torch.rand(attributes, objects) < 0.5, -torch.inf)
    bias[seed % attributes, seed % objects] = 0
    return spread * torch.randn(images, attributes), spread * torch.randn(images, objects), bias


def top_pairs(target, *arguments):
    backend, device = target
    return [t.cpu() for t in backend.top_pairs(*(t.to(device) for t in arguments[:-1]), arguments[-1])]


@given(
    seed=seeds,
    sizes=st.tuples(st.integers(0, 6), st.integers(1, 20), st.integers(1, 40)),
    k=st.integers(1, 12),
    threads=st.integers(1, 5),
    layout=st.sampled_from([torch.clone, strided]),
)
@example(seed=0, sizes=(9, 413, 674), k=5, threads=3, layout=torch.clone)
@example(seed=1, sizes=(2, 3, 4), k=12, threads=1, layout=torch.clone)
def test_top_pairs_match_a_full_softmax(fp32_target, seed, sizes, k, threads, layout):
    by_attribute, by_object, bias = problem = pair_problem(seed, *sizes)
    k = min(k, bias.numel())
    with torch_threads(threads):
        probabilities, attributes, objects = top_pairs(fp32_target, *map(layout, problem), k)
    exact = (by_attribute.double()[:, :, None] + by_object.double()[:, None] + bias).flatten(1).softmax(1)
    assert relative_error(probabilities, exact.topk(k).values) < TOLERANCE
    found = min(k, int(bias.isfinite().sum()))
    index = (attributes * sizes[2] + objects)[:, :found]
    assert relative_error(exact.gather(1, index).log(), exact.topk(found).values.log()) < TOLERANCE
    assert all(len(set(row)) == found for row in index.tolist())
    assert (attributes[:, found:] == -1).all() and (objects[:, found:] == -1).all()


@given(seed=seeds, sizes=st.tuples(st.integers(0, 6), st.integers(1, 20), st.integers(1, 40)), k=st.integers(1, 20))
@example(seed=0, sizes=(40, 115, 245), k=5)
def test_ranking_a_list_of_candidates_gives_the_tables_results(fp32_target, seed, sizes, k):
    backend, device = fp32_target
    if backend.top_pairs_among is None:
        pytest.skip("this backend ranks only whole tables")
    by_attribute, by_object, bias = pair_problem(seed, *sizes)
    by_attribute[2:3], by_object[3:4, 1:] = torch.nan, -torch.inf  # a bad row, and one whose object is known
    candidates = bias.flatten().isfinite().nonzero()[:, 0]
    k = min(k, len(candidates))
    got = backend.top_pairs_among(*(t.to(device) for t in (by_attribute, by_object, bias, candidates)), k)
    wanted = top_pairs(fp32_target, by_attribute, by_object, bias, k)
    torch.testing.assert_close([t.cpu() for t in got], wanted, equal_nan=True)


@pytest.mark.parametrize("label", [label for label in FP32_TARGETS if label.startswith(("cpu", "numpy"))])
def test_a_list_of_candidates_is_checked_and_its_ties_keep_their_order(label):
    rank, zeros = find_target(label)[0].top_pairs_among, (torch.zeros(1, 5), torch.zeros(1, 8), torch.zeros(5, 8))
    probabilities, attributes, objects = rank(*zeros, torch.arange(3, 40), 6)
    assert (attributes * 8 + objects).tolist() == [[3, 4, 5, 6, 7, 8]]
    assert probabilities[0].tolist() == pytest.approx([1 / 37] * 6)
    assert rank(*zeros, torch.tensor([9]), 2)[1].tolist() == [[1, -1]]
    for wrong in ([-1], [40], [3, 3], [4, 3], [], [[1]]):
        with pytest.raises(ValueError, match="candidates must"):
            rank(*zeros, torch.tensor(wrong, dtype=torch.int64), 1)


def test_equal_scores_give_distinct_pairs(fp32_target):
    probabilities, attributes, objects = top_pairs(
        fp32_target, torch.zeros(1, 9), torch.zeros(1, 33), torch.zeros(9, 33), 40
    )
    assert len(set((attributes * 33 + objects)[0].tolist())) == 40
    assert probabilities[0].tolist() == pytest.approx([1 / 297] * 40)


def test_top_pairs_survive_scores_far_beyond_the_range_of_exp(fp32_target):
    by_attribute, by_object = torch.tensor([[0.0, -5000.0]]), torch.tensor([[0.0, -3000.0, -3001.0]])
    bias = torch.tensor([[-torch.inf] * 3, [-torch.inf, 0, 0]])
    probabilities, attributes, objects = top_pairs(fp32_target, by_attribute, by_object, bias, 2)
    assert probabilities[0].tolist() == pytest.approx([0.7310586, 0.2689414])
    assert (attributes.tolist(), objects.tolist()) == ([[1, 1]], [[1, 2]])


@given(seed=seeds, side=st.integers(0, 1), poison=st.sampled_from([torch.nan, torch.inf]))
def test_a_bad_row_of_scores_spoils_only_itself(fp32_target, seed, side, poison):
    problem = pair_problem(seed, 4, 9, 19)
    clean = top_pairs(fp32_target, *problem, 3)
    problem[side][2, seed % 9] = poison
    probabilities, attributes, objects = spoiled = top_pairs(fp32_target, *problem, 3)
    assert probabilities[2].isnan().all() and (attributes[2] == -1).all() and (objects[2] == -1).all()
    assert all(torch.equal(a[[0, 1, 3]], b[[0, 1, 3]]) for a, b in zip(clean, spoiled, strict=True))


WRONG_SHAPES = {
    "short": lambda t: t[..., :-1],
    "long": lambda t: torch.cat([t, t], dim=-1),
    "empty": lambda t: t[..., :0],
    "flat": lambda t: t.flatten()[0],
    "deep": lambda t: t[None],
}
WRONG = WRONG_SHAPES | {"int32": lambda t: t.to(torch.int32), "float64": lambda t: t.double()}


@pytest.mark.parametrize("fault", WRONG)
def test_any_wrong_argument_is_an_error(fp32_target, fault):
    backend, device = fp32_target
    _, weights, packed, f, attribute = Case().build(fp32_target)
    calls = [
        (backend.pack, list(weights)),
        (lambda f, *packed: backend.moving_distances(f, packed), [f, *packed]),
        (lambda f, attribute, *packed: backend.transform(f, attribute, packed, True), [f, attribute, *packed]),
        (lambda *scores: backend.top_pairs(*scores, 2), [t.to(device) for t in pair_problem(0, 3, 5, 4)]),
    ]
    for call, arguments in calls:
        for index, argument in enumerate(arguments):
            if not isinstance(argument, torch.Tensor):  # the array binding's packed weights are opaque
                continue
            with pytest.raises(ValueError, match=r"must have (shape|dtype|a floating)"):
                call(*arguments[:index], WRONG[fault](argument), *arguments[index + 1 :])


@pytest.mark.parametrize("index", [-1, 5, 2**40, -(2**63)])
def test_an_attribute_out_of_range_is_an_error(fp32_target, index):
    _, _, packed, f, attribute = Case().build(fp32_target)
    attribute[1] = index
    with pytest.raises(ValueError, match=f"from 0 to 4, got {index} in row 1"):
        fp32_target[0].transform(f, attribute, packed, False)


@pytest.mark.parametrize("k", [0, -1, 21])
def test_k_out_of_range_is_an_error(fp32_target, k):
    with pytest.raises(ValueError, match=f"k must be from 1 to 20, got {k}"):
        top_pairs(fp32_target, *pair_problem(0, 3, 5, 4), k)


def test_an_incomplete_pack_is_an_error(fp32_target):
    _, _, packed, f, _ = Case().build(fp32_target)
    if not isinstance(packed[0], torch.Tensor):
        pytest.skip("these packed weights are one object")
    with pytest.raises(ValueError, match="that pack returned, got 4"):
        fp32_target[0].moving_distances(f, packed[:4])
