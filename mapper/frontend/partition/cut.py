"""Which nodes of an NPU subgraph are cheapest on the CPU, as a minimum cut. It knows only numbers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

_NPU: Final = 0
_HOST: Final = 1
_STEPS: Final = 1 << 28
"""scipy's capacities are int32. All finite costs together get this many steps."""
_UNCUT: Final = 2 * _STEPS


@dataclass(frozen=True)
class Crossing:
    """What a value costs if its maker and a reader end on different sides. None stands for the host."""

    maker: str | None
    readers: tuple[str | None, ...]
    entering_ms: float
    leaving_ms: float

    def cost_ms(self, on_npu: Collection[str]) -> float:
        if self.maker in on_npu:
            return 0.0 if all(each in on_npu for each in self.readers) else self.leaving_ms
        return self.entering_ms if any(each in on_npu for each in self.readers) else 0.0


def cheapest_on_cpu(extra_ms: Mapping[str, float], crossings: Sequence[Crossing]) -> set[str]:
    """`extra_ms` is what each free node takes longer on the CPU. The others stay on the NPU, and so does a tie."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    index: dict[str | None, int] = {None: _HOST} | {name: 2 + place for place, name in enumerate(extra_ms)}
    count = 1 + len(index)
    edges = [(_NPU, index[name], ms) if ms > 0 else (index[name], _HOST, -ms) for name, ms in extra_ms.items()]
    for crossing in crossings:
        maker, readers = index.get(crossing.maker, _NPU), {index.get(each, _NPU) for each in crossing.readers}
        if maker == _NPU and readers == {_NPU}:
            continue
        # A value is paid for once, however many read it, so each direction goes through a vertex of its own.
        leaving, entering, count = count, count + 1, count + 2
        edges += [(maker, leaving, crossing.leaving_ms), (entering, maker, crossing.entering_ms)]
        edges += [edge for each in readers for edge in ((leaving, each, np.inf), (each, entering, np.inf))]
    total_ms = sum(ms for _, _, ms in edges if ms < np.inf)
    if not total_ms:
        return set()
    starts, ends, costs = zip(*edges, strict=True)
    steps = np.minimum(np.rint(np.array(costs) * (_STEPS / total_ms)), _UNCUT).astype(np.int32)
    capacities = csr_array((steps, (np.array(starts, np.int32), np.array(ends, np.int32))), shape=(count, count))
    unused = capacities - maximum_flow(capacities, _NPU, _HOST).flow
    reaches_host = set(breadth_first_order((unused > 0).T, _HOST, return_predecessors=False).tolist())
    return {name for name in extra_ms if index[name] in reaches_host}
