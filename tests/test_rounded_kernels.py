"""The int8, int16 and bf16 kernels on inputs that are hard to round. test_kernels.py has what every backend must do."""

import integer_reference as plain
import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from support import seeds
from targets import isas_with

from symnet_fast import _C

F32 = np.float32


def with_zero_rows(random, f, weights):
    f[::2] = 0
    weights["w1"][:, ::3] = weights["w2"][:, ::2] = weights["w1"][:, :, ::4] = 0


def with_no_active_unit(random, f, weights):
    weights["shift"][:, 0] = -1e4


def with_one_huge_value(random, f, weights):
    f[np.arange(len(f)), random.integers(f.shape[1], size=len(f))] *= 1e6
    weights["w1"][:, 0, -1] = weights["w2"][:, -1, 0] = 1e4


def with_extreme_scales(random, f, weights):
    f *= 10.0 ** random.choice([-42, -30, -15, 0, 12], size=(len(f), 1))
    weights["w1"] *= 10.0 ** random.choice([-25, -6, 0, 3], size=(2, weights["w1"].shape[1], 1))
    weights["shift"] *= random.choice([0, 1])


def with_the_largest_sums(random, f, weights):
    """Every rounded input is at its top, and each output's weights are equal, or equal within the lanes they fill."""
    f[:] = 1
    weights["gate"][:] = random.choice([1, 2], size=(2, weights["gate"].shape[1], 1))
    weights["shift"][:] = 1e6
    for name in ("w1", "w2"):
        outputs, inputs = weights[name].shape[1:]
        filled = np.arange(inputs) % 16 < random.choice([2, 6, 16], size=(2, outputs, 1))
        weights[name][:] = random.choice([-1, 1], size=(2, outputs, 1)) * filled


def as_it_is(random, f, weights):
    pass


HARD_CASES = [as_it_is, with_zero_rows, with_no_active_unit, with_one_huge_value, with_extreme_scales]
HARD_CASES += [with_the_largest_sums]
hard_cases = pytest.mark.parametrize("harden", HARD_CASES)
sizes = st.tuples(st.integers(1, 15), st.integers(1, 6), st.integers(1, 70), st.integers(1, 70))


def problem(seed, images, attributes, width, hidden, harden=as_it_is):
    random = np.random.default_rng(seed)
    shapes = [(attributes, width), (attributes, hidden), (hidden, width), (width, hidden), (width,)]
    arrays = (random.standard_normal((2, *shape), F32) for shape in shapes)
    weights = dict(zip(("gate", "shift", "w1", "w2", "bias"), arrays, strict=True))
    f = random.standard_normal((images, width), F32)
    harden(random, f, weights)
    return f, random.integers(attributes, size=images), list(weights.values())


@hard_cases
@given(seed=seeds, sizes=sizes, threads=st.integers(1, 4))
@example(seed=0, sizes=(2, 3, 300, 768), threads=2)
def test_int8_is_the_plain_integer_version_bit_for_bit_and_within_its_bound(harden, seed, sizes, threads):
    f, attribute, weights = problem(seed, *sizes, harden)
    packed, (images, attributes, *_) = _C.pack(*weights, precision="int8"), sizes
    every_f, every_attribute = f.repeat(attributes, axis=0), np.tile(np.arange(attributes), images)
    for network in (0, 1):
        moved = plain.transform(f, attribute, network, *weights)
        with np.errstate(over="ignore"):  # of the squares, as in fp32
            distances = plain.length(plain.transform(every_f, every_attribute, network, *weights) - every_f)
        for isa in isas_with("int8"):
            assert np.array_equal(_C.transform(f, attribute, packed, bool(network), isa=isa, threads=threads), moved)
            assert np.array_equal(_C.moving_distances(f, packed, isa=isa, threads=threads)[network].ravel(), distances)
        exact, bound = plain.exact_transform_and_bound(f, attribute, network, *weights)
        assert (np.abs(moved - exact) <= bound).all()


@hard_cases
@given(seed=seeds, sizes=sizes, threads=st.integers(1, 4), relu=st.booleans())
@example(seed=0, sizes=(1, 1, 5000, 40), threads=3, relu=False)
@example(seed=1, sizes=(101, 1, 33, 17), threads=3, relu=True)
def test_a_layer_is_the_plain_integer_version_bit_for_bit_and_within_its_bound(harden, seed, sizes, threads, relu):
    x, _, weights = problem(seed, *sizes, harden)
    weight, bias = weights[2][0], weights[1][1, -1]
    wanted, packed = plain.linear(x, weight, bias), _C.pack_linear(weight, bias)
    for isa in isas_with("int8"):
        assert np.array_equal(_C.linear(x, packed, relu, isa=isa, threads=threads), wanted.clip(0) if relu else wanted)
    exact = x.astype(float) @ weight.T.astype(float) + bias
    assert (np.abs(wanted - exact) <= plain.linear_bound(x, weight) + 1e-6 * (np.abs(exact) + np.abs(bias))).all()


def test_a_layer_is_as_accurate_whatever_each_features_unit():
    x, _, (_, _, (weight, _), _, _) = problem(0, 9, 1, 200, 30)
    units = 10.0 ** np.linspace(-8, 8, 200, dtype=F32)
    got = _C.linear(x * units, _C.pack_linear(weight / units, np.zeros(30, F32)))
    assert np.linalg.norm(got - x @ weight.T) < 1e-3 * np.linalg.norm(x @ weight.T)


@hard_cases
@given(seed=seeds, sizes=sizes)
def test_bf16_is_within_the_rounding_of_its_operands(harden, seed, sizes):
    f, attribute, weights = problem(seed, *sizes, harden)
    gate, shift, w1, w2, bias = (tensor[1].astype(float) for tensor in weights)
    both_rounded, flushed = 2 * 2.0**-8 + 1e-4, 1e-33  # bf16 keeps 8 bits, and processors flush subnormal numbers
    hidden = np.maximum((f * gate[attribute]) @ w1.T + shift[attribute], 0)
    of_hidden = both_rounded * np.abs(f * gate[attribute]) @ np.abs(w1).T + flushed
    bound = (of_hidden + both_rounded * (hidden + of_hidden)) @ np.abs(w2).T + 1e-6 * np.abs(bias)
    for isa in isas_with("bf16"):
        got = _C.transform(f, attribute, _C.pack(*weights, precision="bf16"), True, isa=isa)
        assert (np.abs(got - (hidden @ w2.T + bias)) <= bound).all()


@pytest.mark.parametrize("isa", isas_with("bf16"))
def test_bf16_rounds_to_nearest_even_and_keeps_any_nan(isa):
    """The transform is the identity on positive numbers, so it shows what a value was rounded to."""
    bits = np.array([0x3F807FFF, 0x3F808000, 0x3F808001, 0x3F818000, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001], np.uint32)
    f, one, zero = bits.view(F32)[:, None], np.ones((2, 1, 1), F32), np.zeros((2, 1, 1), F32)
    packed = _C.pack(one, zero, one, one, zero[:, 0], precision="bf16")
    got = _C.transform(f, np.zeros(len(f), np.int64), packed, False, isa=isa)
    np.testing.assert_array_equal(got, torch.from_numpy(f).bfloat16().float().numpy())


@given(seed=seeds, sizes=sizes, poison=st.sampled_from([np.nan, -np.nan, np.inf, -np.inf]))
def test_a_bad_value_spoils_all_of_its_row_of_a_layer_and_no_other(seed, sizes, poison):
    x, _, weights = problem(seed, *sizes)
    packed, row = _C.pack_linear(weights[2][0], weights[1][0, 0]), seed % len(x)
    clean = _C.linear(x, packed, True)
    x[row, seed % x.shape[1]] = clean[row] = poison
    clean[row] = np.nan
    for isa in isas_with("int8"):
        np.testing.assert_array_equal(_C.linear(x, packed, True, isa=isa), clean)


@pytest.mark.parametrize("precision", ["int8", "bf16"])
@pytest.mark.parametrize("index", range(5))
def test_a_nan_weight_is_not_rounded_away(precision, index):
    f, _, weights = problem(0, 3, 2, 20, 24)
    weights[index][0].flat[0] = np.nan
    plus, minus = _C.moving_distances(f, _C.pack(*weights, precision=precision))
    assert np.isnan(plus[:, 0]).all() and np.isfinite(minus).all()


def test_a_batch_beyond_one_round_of_mean_terms_gives_each_row_its_own_result():
    f, attribute, weights = problem(0, 700, 2, 3, 400)
    packed = _C.pack(*weights, precision="int8")
    assert np.array_equal(_C.transform(f, attribute, packed, True), plain.transform(f, attribute, 1, *weights))
    assert np.array_equal(_C.moving_distances(f, packed)[1][-5:], _C.moving_distances(f[-5:], packed)[1])


def test_mixed_up_packed_arrays_are_an_error():
    f, _, weights = problem(0, 3, 2, 20, 24)
    int8, bf16 = (_C.pack(*weights, precision=name) for name in ("int8", "bf16"))
    for packed in (int8[:5], [*bf16[:3], *int8[3:5]], [*int8[:6], int8[6].view(np.uint16), int8[7]]):
        with pytest.raises(ValueError, match=r"must (be the 8 arrays|have)"):
            _C.moving_distances(f, packed)
    with pytest.raises(ValueError, match="must be fp32, int8 or bf16, got 'fp16'"):
        _C.pack(*weights, precision="fp16")
    with pytest.raises(ValueError, match=r"x must have shape \[B, 20\]"):
        _C.linear(f[:, :19], int8[5:])
