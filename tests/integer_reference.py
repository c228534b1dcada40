"""The int8 kernels in plain NumPy, with 64-bit sums that cannot saturate, and how far they may be from float64."""

import numpy as np

F32 = np.float32
INT8_SIGNED, INT8_UNSIGNED, INT16_SIGNED = 63, 127, 4095  # the largest rounded inputs
LEAST_PEAK = F32(2.0**-100)


def whole_cells(values):
    return np.pad(values, [(0, 0), (0, -values.shape[1] % 16)])


def int8_scales(weight):
    by_lane = whole_cells(weight.astype(float)).reshape(len(weight), -1, 4, 2, 2)  # cell, word, lane, byte
    totals = np.maximum(by_lane.clip(0).sum(axis=(2, 4)), (-by_lane).clip(0).sum(axis=(2, 4)))
    return np.maximum(np.abs(by_lane).max(axis=(1, 2, 3, 4)) / 127, totals.max(axis=(1, 2)) / 254)


def int16_scales(weight):
    sizes = np.abs(whole_cells(weight.astype(float)))
    return np.maximum(sizes.max(axis=1) / 32767, sizes.sum(axis=1) / ((2**31 - 1) // 4095 - sizes.shape[1] / 2))


def product(x, top, weight, scales_of):
    weight_scales = np.maximum(scales_of(weight).astype(F32), np.finfo(F32).tiny)
    weights = np.rint(weight.astype(float) / weight_scales[:, None]).astype(np.int64)
    peaks = np.abs(x).max(axis=1, keepdims=True, initial=LEAST_PEAK)
    inputs = np.rint(x * (F32(top) / peaks)).astype(np.int64)
    return (inputs @ weights.T).astype(F32) * weight_scales * (peaks * (F32(1) / F32(top)))


def levelled(x, weight):
    peaks = np.abs(weight).max(axis=0)
    return x * peaks, weight / np.where(peaks > 0, peaks, 1)


def linear(x, weight, bias):
    x, weight = levelled(x, weight)
    return product(x, INT16_SIGNED, weight, int16_scales) + bias


def split_gates(gate, w1):
    """Each network's remainders, and the one layer that has both networks' mean gates."""
    mean = (gate.astype(float).cumsum(axis=1)[:, -1:] / gate.shape[1]).astype(F32)
    return gate - mean, np.concatenate(w1 * mean)


def transform(f, attribute, n, gate, shift, w1, w2, bias):
    """Of network n."""
    remainder, of_means = split_gates(gate, w1)
    first = product(f * remainder[n, attribute], INT8_SIGNED, w1[n], int8_scales)
    hidden = np.maximum(first + shift[n, attribute] + np.hsplit(linear(f, of_means, F32(0)), 2)[n], 0)
    return product(hidden, INT8_UNSIGNED, w2[n], int8_scales) + bias[n]


def length(rows):
    sums = np.square(whole_cells(rows)).reshape(len(rows), -1, 16).cumsum(axis=1)[:, -1]
    while (half := sums.shape[1] // 2) > 0:
        sums = sums[:, :half] + sums[:, half:]
    return np.sqrt(sums[:, 0])


def product_bound(sizes, top, weight, scales_of):
    """For inputs up to these sizes: half a step of each input, half a step of each weight, and underflow."""
    half_steps = np.maximum(sizes.max(axis=1, keepdims=True), LEAST_PEAK) / top / 2
    of_weights = (sizes + half_steps).sum(axis=1, keepdims=True) * scales_of(weight) / 2
    return half_steps * np.abs(weight).sum(axis=1) + of_weights + np.finfo(F32).tiny


def linear_bound(x, weight):
    x, weight = levelled(x.astype(float), weight.astype(float))
    return product_bound(np.abs(x), INT16_SIGNED, weight, int16_scales)


def exact_transform_and_bound(f, attribute, n, *weights):
    """The bound holds for each value of the result, whatever the inputs, and allows 1e-5 for float32's own rounding."""
    f, (gate, shift, w1, w2, bias) = f.astype(float), (tensor[n].astype(float) for tensor in weights)
    remainder, of_means = split_gates(weights[0], weights[2])
    hidden = np.maximum((f * gate[attribute]) @ w1.T + shift[attribute], 0)
    of_hidden = product_bound(np.abs(f * remainder[n, attribute]), INT8_SIGNED, w1, int8_scales)
    of_hidden += np.hsplit(linear_bound(f, of_means), 2)[n] + 1e-5 * np.abs(shift[attribute])
    bound = of_hidden @ np.abs(w2).T + product_bound(hidden + of_hidden, INT8_UNSIGNED, w2, int8_scales)
    return hidden @ w2.T + bias, bound + 1e-5 * (np.abs(bias) + bound)
