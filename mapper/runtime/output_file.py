"""The .npz that `mapper run --outputs` writes."""

import io
import zipfile
from collections.abc import Mapping, Sequence

import numpy as np

from mapper.errors import MapperError
from mapper.io.data.executions import Execution
from mapper.io.output_kinds import RUN_OUTPUTS_MARK
from mapper.target.arithmetic import Array
from snapshot_format.manifest import HostValue


def joined_outputs(values: Sequence[HostValue], results: Sequence[Execution]) -> dict[str, Array]:
    """Executions joined on axis 0, or as `name/0`, `name/1` where shapes depend on the data.

    A lone execution is always there under the plain name, in the model's own shape.
    """
    joined: dict[str, Array] = {}
    for value, arrays in dict(zip(values, zip(*results, strict=True), strict=True)).items():
        named = {value.name: arrays[0]} if len(arrays) == 1 else {}
        if value.shape is None:
            named |= {f"{value.name}/{index}": array for index, array in enumerate(arrays)}
        elif not named:
            named = {value.name: np.concatenate([np.atleast_1d(array) for array in arrays])}
        if clashes := named.keys() & joined.keys():
            raise MapperError(f"two outputs would both be saved as {min(clashes)!r}. Rename one in the model.")
        joined |= named
    return joined


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    """As `numpy.savez`, but for any key, with no clock and no pickle."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.comment = RUN_OUTPUTS_MARK
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(array), allow_pickle=False)
    return content.getvalue()


def _storable(array: Array) -> Array:
    if array.dtype.hasobject:
        return array.astype(str)
    # The format has no name for BF16 and its like. Each fits float32 exactly.
    is_foreign = array.dtype.type.__module__.startswith("ml_dtypes")
    return array.astype(np.float32) if is_foreign else array
