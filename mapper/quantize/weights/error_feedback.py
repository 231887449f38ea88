"""Rounds a Conv's weights so that the error in its output is least, and corrects its bias.

Inputs are correlated, so the error of one weight can be offset by rounding later ones the other
way. This is the error feedback of GPTQ, in the form that needs only a Cholesky factor.
"""

from dataclasses import replace

import numpy as np

from mapper.ir.graph import FloatWeights, IntegerWeights
from mapper.quantize.rounding import Floats
from mapper.quantize.weights.scales import LARGEST_WEIGHT, bias_room, can_overflow
from snapshot_format.numbers import NumberType

LONGEST_RUN = 640
"""Weights that offset each other. The work grows with the square of this."""
STEPS_PER_BLOCK = 32
DAMPING = 0.01
LARGEST_FIT = 1 << 23
"""In weights. Larger layers are dense ones, of which calibration sees too few inputs."""


def fit_weights(real: FloatWeights, nearest: IntegerWeights, patches: Floats, operand: NumberType) -> IntegerWeights:
    """`nearest` has the scales. `patches` are samples of the input, as (samples, taps, channels)."""
    outputs, _, _, inputs = real.values.shape
    samples, taps, channels = patches.shape
    groups = channels // inputs
    by_group = patches.reshape(samples, taps, groups, inputs).transpose(2, 0, 1, 3).reshape(groups, samples, -1)
    by_group = by_group / np.float32(operand.scale)
    if groups == 1:  # A channel that no weight reads, such as a pixel's spare byte, must not be given any.
        by_group *= np.tile(real.values.any(axis=(0, 1, 2)), taps)
    fitted = nearest
    if taps * inputs > 1 and real.values.size <= LARGEST_FIT and samples > 1:
        exact = real.values / nearest.scales.astype(np.float32)[:, None, None, None]
        codes = _round_weights(exact.reshape(groups, outputs // groups, -1), by_group, taps)
        fitted = replace(nearest, values=codes.astype(np.int8).reshape(real.values.shape))
        fitted = nearest if can_overflow(fitted) else fitted
    return _correct_bias(real, fitted, by_group)


def _round_weights(exact: Floats, seen: Floats, taps: int) -> Floats:
    """Both are (groups, rows, depth). Long rows are cut into runs: a tap each, or less."""
    groups, outputs, depth = exact.shape
    centred = seen - seen.mean(axis=1, keepdims=True)
    if depth > LONGEST_RUN:
        depth //= taps
    runs = -(-depth // LONGEST_RUN)
    length = -(-depth // runs)

    def as_runs(values: Floats) -> Floats:
        padded = np.pad(values.reshape(groups, -1, depth), ((0, 0), (0, 0), (0, runs * length - depth)))
        return padded.reshape(groups, -1, runs, length).transpose(0, 2, 3, 1).reshape(groups * runs, length, -1)

    codes = _feed_errors_back(np.ascontiguousarray(as_runs(exact)), as_runs(centred))
    joined = codes.reshape(groups, runs * length, -1)[:, :depth]
    return joined.transpose(0, 2, 1).reshape(groups, outputs, -1)


def _feed_errors_back(exact: Floats, seen: Floats) -> Floats:
    """`exact` is (runs, length, rows) and `seen` is (runs, length, samples)."""
    _, length, samples = seen.shape
    covariance = (seen @ seen.transpose(0, 2, 1)).astype(np.float64) / samples
    variances = np.einsum("rii->ri", covariance)
    # Few samples overstate the correlations, and new data may wake the inputs that were quiet.
    variances += variances * (length / samples) / 2 + DAMPING * variances.mean(axis=1, keepdims=True) + 1 / 12
    factor = np.linalg.cholesky(covariance)
    feedback = (factor / np.einsum("rii->ri", factor)[:, None, :]).transpose(0, 2, 1).astype(np.float32, order="C")

    codes, errors = np.empty_like(exact), np.empty_like(exact)
    for end in range(length, 0, -STEPS_PER_BLOCK):
        first = max(0, end - STEPS_PER_BLOCK)
        targets = exact[:, first:end] + feedback[:, first:end, end:] @ errors[:, end:]
        for step in range(end - 1, first - 1, -1):
            target = targets[:, step - first]
            target += (feedback[:, step, None, step + 1 : end] @ errors[:, step + 1 : end])[:, 0]
            np.rint(target, out=target)
            np.minimum(np.maximum(target, -LARGEST_WEIGHT, out=target), LARGEST_WEIGHT, out=codes[:, step])
            np.subtract(exact[:, step], codes[:, step], out=errors[:, step])
    return codes


def _correct_bias(real: FloatWeights, weights: IntegerWeights, seen: Floats) -> IntegerWeights:
    """Takes out the mean shift that rounding the weights and the input causes.

    Each layer answers for its own rounding only. Chasing the shifts of the layers before it
    makes deep ReLU networks diverge.
    """
    groups, samples, depth = seen.shape
    wanted = np.einsum("gok,gk->go", real.values.reshape(groups, -1, depth), seen.mean(axis=1))
    found = np.einsum("gok,gk->go", weights.values.reshape(groups, -1, depth), np.rint(seen).mean(axis=1))
    shift = (wanted.reshape(-1) / weights.scales - found.reshape(-1)) * samples / (samples + 1)
    room = bias_room(weights)
    return replace(weights, bias=np.rint(np.clip(weights.bias + shift, -room, room)).astype(np.int32))
