"""Refuses an application that makes or reads codes as AMD's are, where these differ.

AMD's codes are int8 with no zero point: round(value * coefficient), clipped to -128..127. An
application written for them reads the coefficients and never the zero points, which AMD's runner lacks.
It holds BF16 as uint16, since numpy has no such type.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final

import ml_dtypes
import numpy as np

from mapper.errors import MapperError
from mapper.progress import Progress
from mapper.runtime.saturation import saturates
from mapper.target.arithmetic import Array
from snapshot_format.manifest import NpuPort

AMD_FLAGS: Final = "--precision int8 --symmetric-io"
"""They give a snapshot AMD's codes."""
_INT8: Final = np.iinfo(np.int8)
_USUAL_MAGNITUDES: Final = (2.0**-24, 2.0**16)
_MOST_UNUSUAL_SHARE: Final = 0.01


@dataclass
class CodeUsage:
    """Which properties of the inputs' codes, or of the outputs', the application has read and used."""

    read_coeffs: bool = False
    read_zero_points: bool = False
    read_types: bool = False
    holds_bf16_as_bits: bool = False
    """It has given BF16 as uint16, or has used a member for native tensors that only AMD's applications use."""
    _past_int8: set[str] = field(default_factory=set)
    """Inputs that have been given codes which AMD's formula cannot make."""
    _shifted_output: NpuPort | None = None
    """One with a zero point, whose codes the application has been given."""
    _bf16_output: NpuPort | None = None
    """One that the application has been given as ml_dtypes.bfloat16."""

    @property
    def may_assume_amd_codes(self) -> bool:
        return self.read_coeffs and not self.read_zero_points

    def check_input(self, port: NpuPort, arrays: Sequence[Array]) -> None:
        if not self.may_assume_amd_codes or (fault := self._input_fault(port, arrays)) is None:
            return
        raise MapperError(
            f"input {port.value!r} {fault}, and this application has read input_coeffs but not input_zero_points. "
            "Give it values, or make codes as input_zero_points and input_native_types say, "
            f"or compile with {AMD_FLAGS}."
        )

    def check_values(self, port: NpuPort, arrays: Sequence[Array]) -> None:
        """For an input of which the application has said nothing: AMD's formula may have left its codes as floats."""
        rounded = self.may_assume_amd_codes and port.type.dtype == "bf16" and not self.read_types
        suspects = (
            array for array in arrays if self.read_coeffs and (saturates(array, port) or (rounded and array.any()))
        )
        if any(map(_fit_int8, suspects)):
            raise MapperError(
                f"input {port.value!r} holds small whole numbers, which look like AMD's codes. Give values, "
                "or call set_input_quantized() and give codes. If these are values, call set_input_quantized(False)."
            )

    def check_output(self, port: NpuPort) -> None:
        if port.type.zero_point:
            if self.may_assume_amd_codes:
                raise MapperError(_missed_zero_point(port))
            self._shifted_output = port

    def gave_bfloat16(self, port: NpuPort) -> None:
        self._bf16_output = port

    def warn_of_outputs(self, progress: Progress) -> None:
        """For an application that read the coefficients after its last inference, too late to be refused."""
        if self._shifted_output and self.may_assume_amd_codes:
            progress.warn(_missed_zero_point(self._shifted_output))
        if self._bf16_output and self.may_assume_amd_codes and not self.read_types:
            progress.warn(
                f"output {self._bf16_output.value!r} was returned as ml_dtypes.bfloat16, where AMD's runner returns "
                "uint16. For its bits, take view(numpy.uint16), or call set_output_zero_copy()."
            )

    def _input_fault(self, port: NpuPort, arrays: Sequence[Array]) -> str | None:
        if port.type.zero_point:
            return f"has the zero point {port.type.zero_point}"
        if port.type.dtype == "int8" or port.value in self._past_int8:
            return None
        if port.type.dtype == "bf16" and not (self.read_types or self.holds_bf16_as_bits):
            return "is BF16, not int8"
        codes = np.stack(arrays).astype(np.float32)
        if not _fit_int8(codes):
            self._past_int8.add(port.value)
        elif port.type.dtype == "bf16" and codes.any():
            return "is BF16 and its codes look rounded to int8"
        elif codes.max() == _INT8.max:
            return "is uint8 and its codes look clipped at 127"
        return None


def could_be_bf16_bits(array: Array) -> bool:
    """Counts and pixels in uint16, read as BF16, are NaN, or far smaller or larger than anything a model takes."""
    magnitudes = np.abs(array[array != 0].view(ml_dtypes.bfloat16).astype(np.float32))
    least, most = _USUAL_MAGNITUDES
    usual = np.count_nonzero((least <= magnitudes) & (magnitudes <= most))
    return bool(magnitudes.size - usual <= _MOST_UNUSUAL_SHARE * magnitudes.size)


def refuse_int8_in_bf16(port: NpuPort, arrays: Sequence[Array]) -> None:
    """AMD's demo rounds and clips whatever the type. Stored in uint16, such numbers are subnormal or NaN as BF16."""
    numbers = [array.view(np.int16) for array in arrays]
    if all(_INT8.min <= each.min() and each.max() <= _INT8.max for each in numbers) and any(map(np.any, numbers)):
        raise MapperError(
            f"input {port.value!r} is BF16, and holds whole numbers from -128 to 127 where BF16's bits belong. "
            "Give it values, or the upper 16 bits of each float32, neither rounded to int8 nor clipped."
        )


def _fit_int8(array: Array) -> bool:
    reals = array.astype(np.float32)
    return np.array_equal(reals, np.rint(reals).clip(_INT8.min, _INT8.max))


def _missed_zero_point(port: NpuPort) -> str:
    return (
        f"output {port.value!r} has the zero point {port.type.zero_point}, and this application has read "
        "output_coeffs but not output_zero_points. A value is (code - zero_point) / coeff: read both, "
        f"or compile with {AMD_FLAGS}."
    )
