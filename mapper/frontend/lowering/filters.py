"""A convolution's constants, kept as integers where the model has quantized them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mapper.frontend.model import CODE_TYPES, Array, Codes, Operand
from mapper.ir.graph import FloatWeights, IntegerWeights
from snapshot_format.numbers import INTEGER_RANGES, NumberType

_UINT8_SHIFT = 128


@dataclass(frozen=True, eq=False)
class Filters:
    """`arrange` turns any array shaped like the constant into (outputs, window rows, window width, inputs of a group).

    It fills positions that have no weight with zeros.
    """

    constant: Operand
    arrange: Callable[[Array], Array]
    bias: Array | None = None
    factor: float = 1.0

    def weights(self, input_type: NumberType | None) -> FloatWeights | IntegerWeights:
        codes = self.constant.codes
        if codes is not None and input_type is not None and (integers := self._integers(codes, input_type)):
            return integers
        values = np.ascontiguousarray(self.arrange(self.constant.values), np.float32)
        if self.factor != 1:
            values = values * np.float32(self.factor)
        return FloatWeights(values, self._bias(len(values)).astype(np.float32))

    def _bias(self, outputs: int) -> Array:
        return np.zeros(outputs) if self.bias is None else np.broadcast_to(self.bias, (outputs,)).astype(np.float64)

    def _integers(self, codes: Codes, input_type: NumberType) -> IntegerWeights | None:
        if codes.values.dtype.name not in CODE_TYPES or self.factor <= 0 or codes.scales.min() <= 0:
            return None
        shift = _UINT8_SHIFT if codes.values.dtype == np.uint8 else 0
        # Zero points are raised above zero, so that they stand out from the filling.
        raised = self._by_output(codes.zero_points.astype(np.int16) - shift + 2 * _UINT8_SHIFT)
        scales = self._by_output(codes.scales)
        if scales is None or raised is None:
            return None
        zero_points = (raised - 2 * _UINT8_SHIFT).astype(np.int16)
        values = self.arrange(codes.values.astype(np.int16) - codes.zero_points) + zero_points[:, None, None, None]
        scales = scales.astype(np.float64) * self.factor
        bias = np.rint(self._bias(len(values)) / (scales * input_type.scale))
        if np.abs(bias).max() > INTEGER_RANGES["int32"][1]:
            return None
        return IntegerWeights(np.ascontiguousarray(values, np.int8), scales, zero_points, bias.astype(np.int32))

    def _by_output(self, positive: Array) -> Array | None:
        """One number for each output channel, or None if they vary within one."""
        spread = self.arrange(np.broadcast_to(positive, self.constant.shape))
        largest: Array = spread.max(axis=(1, 2, 3), keepdims=True)
        if not ((spread == largest) | (spread == 0)).all():
            return None
        return np.where(largest > 0, largest, positive.max()).ravel()
