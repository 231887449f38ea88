"""What changed since an earlier run's results."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Final

from mapper.options import parsers
from mapper.options.declaration import OptionGroup, option
from mapper.tools.figures import apart, number
from mapper.tools.zoo.results import Change, ChangeKind, Passed, Result

_NAMES_SHOWN: Final = 5
_LEAST_LAYER_SHARE: Final = 0.01
"""A layer counts as changed from this share of the latency's change."""
_LEAST_LAYER_DB: Final = 0.1
_AXES: Final[tuple[ChangeKind, ...]] = ("precision", "ip", "batch", "strategy")


_amount = partial(parsers.number, least=0)


@dataclass(frozen=True)
class Tolerances(OptionGroup):
    latency_percent: float = option(2.0, _amount, "PERCENT", "Allowed rise in latency.", name="latency_tolerance")
    sqnr_db: float = option(0.5, _amount, "DB", "Allowed fall in SQNR.", name="sqnr_tolerance")
    npu_share_percent: float = option(
        0.0, _amount, "POINTS", "Allowed fall in the NPU's share.", name="share_tolerance"
    )
    """In points of the MACs. At 0, one more node on the CPU counts too, even if it has no MACs."""
    top1_percent: float = option(0.5, _amount, "POINTS", "Allowed fall in top-1.", name="top1_tolerance")


def find_changes(baseline: Sequence[Result], results: Sequence[Result], tolerances: Tolerances) -> tuple[Change, ...]:
    earlier = _matching_results(baseline, results)
    changes: list[Change] = []
    for new in (each for each in results if isinstance(each, Passed)):
        old = earlier.get(new.job)
        if isinstance(old, Passed):
            for compare in (_settings, _latency, _accuracy, _top1, _npu_share):
                changes += compare(old, new, tolerances)
        else:
            changes.append(Change(new.job, "new", False, "the baseline has no result for it"))
    found = {each.job for each in earlier.values()}
    gone = (old for old in baseline if old.job not in found)
    return (*changes, *(Change(old.job, "missing", True, "it is in the baseline, but has vanished") for old in gone))


def _matching_results(baseline: Sequence[Result], results: Sequence[Result]) -> dict[str, Result]:
    """By job: the earlier one of its name, or else one that is left over and differs in the fewest settings."""
    unpaired = {each.job: each for each in baseline}
    pairs = {new.job: unpaired.pop(new.job) for new in results if new.job in unpaired}
    for count in range(len(_AXES), -1, -1):
        for shared in reversed(list(itertools.combinations(_AXES, count))):
            waiting: dict[tuple[object, ...], deque[Result]] = defaultdict(deque)
            for old in unpaired.values():
                waiting[_identity(old, shared)].append(old)
            for new in results if unpaired else ():
                if new.job not in pairs and (alike := waiting.get(_identity(new, shared))):
                    pairs[new.job] = unpaired.pop(alike.popleft().job)
    return pairs


def _identity(result: Result, axes: Sequence[str]) -> tuple[object, ...]:
    return result.network, *(getattr(result, axis) for axis in axes)


def _settings(old: Passed, new: Passed, _: Tolerances) -> Iterator[Change]:
    for axis in _AXES:
        before, now = getattr(old, axis), getattr(new, axis)
        if (before, now) == ("int8", "auto"):
            # Release 0.1's default was int8, so an untouched manifest comes here. Its figures decide.
            cure = 'To keep INT8, write precision = "int8" in the manifest, or give --precision int8'
            yield Change(new.job, axis, False, f"it is compared with an int8 job, and is auto, the default. {cure}")
        elif before != now:
            what = "IP" if axis == "ip" else axis
            yield Change(
                new.job, axis, True, f"its {what} changed from {before} to {now}, so latencies cannot be compared"
            )
    if old.calibration == "data" and new.calibration == "synthetic":
        yield Change(new.job, "calibration", True, "it has lost its calibration data, so its scales come from noise")


def _latency(old: Passed, new: Passed, tolerances: Tolerances) -> Iterator[Change]:
    if any(each.regression and each.kind in _AXES for each in _settings(old, new, tolerances)):
        return
    if old.timing_model != new.timing_model:
        models = f"the timing model changed from {old.timing_model} to {new.timing_model}"
        times = _from_to(old.latency_ms, new.latency_ms)
        yield Change(new.job, "timing_model", True, f"{models}, so the latencies ({times}) cannot be compared")
        return
    share = tolerances.latency_percent / 100 + 1e-9
    yield from _npu_time(old, new, share)
    yield from _end_to_end(old, new, share)


def _npu_time(old: Passed, new: Passed, allowed_share: float) -> Iterator[Change]:
    growth_ms = new.latency_ms - old.latency_ms
    # A model that had no NPU subgraph had no latency to worsen.
    if not old.latency_ms or abs(growth_ms) <= old.latency_ms * allowed_share:
        return
    deltas = {name: new.layer_ms.get(name, 0) - old.layer_ms.get(name, 0) for name in old.layer_ms | new.layer_ms}
    changed = [name for name, delta in deltas.items() if abs(delta) >= abs(growth_ms) * _LEAST_LAYER_SHARE]
    changed.sort(key=lambda name: -deltas[name] * growth_ms)

    def describe(name: str) -> str:
        state = "new, " if name not in old.layer_ms else "gone, " if name not in new.layer_ms else ""
        return f"{name} ({state}{'+' if deltas[name] > 0 else ''}{number(deltas[name], 2)} ms)"

    percent = number(100 * abs(growth_ms) / old.latency_ms, 2)
    message = (
        f"the latency {'rose' if growth_ms > 0 else 'fell'} {percent}%, {_from_to(old.latency_ms, new.latency_ms)}"
    )
    message += _listed("Layers", list(map(describe, changed)))
    # The NPU's time is gated too, since the host's would hide its growth. But it may take work off the host.
    is_repaid = old.host and new.host and _host_ms(old, new) - _host_ms(new, new) >= growth_ms > 0
    message += ". The host saves as much" if is_repaid else ""
    yield Change(new.job, "latency", growth_ms > 0 and not is_repaid, message, tuple(changed))


def _end_to_end(old: Passed, new: Passed, allowed_share: float) -> Iterator[Change]:
    """Where the host's time has changed. A change in the NPU's alone is the latency's."""
    before_ms, now_ms = _host_ms(old, new), _host_ms(new, new)
    if not (old.host and new.host) or math.isclose(before_ms, now_ms):
        return
    old_ms, new_ms = old.latency_ms + before_ms, new.latency_ms + now_ms
    if abs(new_ms - old_ms) > old_ms * allowed_share:
        times, hosts = _from_to(old_ms, new_ms), _from_to(before_ms, now_ms)
        verb = "rose" if new_ms > old_ms else "fell"
        message = f"the end-to-end time with {new.exchange} tensors {verb} {times}, and the host's part went {hosts}"
        yield Change(new.job, "end_to_end", new_ms > old_ms, message)


def _from_to(before_ms: float, now_ms: float) -> str:
    return "from {} to {} ms".format(*apart(before_ms, now_ms, 4))


def _host_ms(result: Passed, judge: Passed) -> float:
    """Under the exchange of `judge`. Results hold every exchange's."""
    return result.host.times[judge.exchange].total_ms if result.host else 0.0


def _accuracy(old: Passed, new: Passed, tolerances: Tolerances) -> Iterator[Change]:
    if old.sqnr_db is None:
        return
    if new.sqnr_db is None:
        yield Change(new.job, "accuracy", True, "it has lost its evaluation data, so its accuracy cannot be checked")
        return
    pairs = {f"the SQNR of {name}": (db, new.output_sqnr_db.get(name, db)) for name, db in old.output_sqnr_db.items()}
    if old.output_sqnr_db.keys() != new.output_sqnr_db.keys() or not pairs:
        pairs["the worst SQNR"] = (old.sqnr_db, new.sqnr_db)
    what, (old_db, new_db) = min(pairs.items(), key=lambda pair: pair[1][1] - pair[1][0])
    if abs(new_db - old_db) <= tolerances.sqnr_db + 1e-9:
        return
    before, now = apart(old_db, new_db, 3)
    message = f"{what} {'fell' if new_db < old_db else 'rose'} from {before} to {now} dB"
    # Only the layers that lose most are recorded. One that was not among them was better than they all.
    unlisted_db = max(old.layer_sqnr_db.values(), default=float("inf"))
    drops = {name: old.layer_sqnr_db.get(name, unlisted_db) - db for name, db in new.layer_sqnr_db.items()}
    worse = [name for name in drops if drops[name] >= _LEAST_LAYER_DB and new_db < old_db]
    worse.sort(key=lambda name: -drops[name])
    message += _listed("Layers that lose more", [f"{name} (now {new.layer_sqnr_db[name]:.1f} dB)" for name in worse])
    yield Change(new.job, "accuracy", new_db < old_db, message, tuple(worse))


def _top1(old: Passed, new: Passed, tolerances: Tolerances) -> Iterator[Change]:
    if old.top1 is None:
        if new.top1 is not None:
            yield Change(new.job, "top1", False, f"the baseline has no top-1 to compare its {new.top1:.2%} with")
    elif new.top1 is None:
        if new.sqnr_db is not None:
            yield Change(new.job, "top1", True, "it has lost its labels, so its top-1 cannot be checked")
    elif 100 * abs(new.top1 - old.top1) > tolerances.top1_percent + 1e-9:
        before, now = apart(100 * old.top1, 100 * new.top1, 4)
        fell = new.top1 < old.top1
        yield Change(new.job, "top1", fell, f"top-1 {'fell' if fell else 'rose'} from {before}% to {now}%")


def _npu_share(old: Passed, new: Passed, tolerances: Tolerances) -> Iterator[Change]:
    was_on_cpu = {node.name for node in old.cpu_nodes}
    moved = [node for node in new.cpu_nodes if node.name not in was_on_cpu]
    loss_percent = 100 * (old.npu_share - new.npu_share)
    more_nodes = len(new.cpu_nodes) > len(old.cpu_nodes)
    if abs(loss_percent) <= tolerances.npu_share_percent and not more_nodes:
        return
    is_worse = loss_percent > tolerances.npu_share_percent or (more_nodes and not tolerances.npu_share_percent)
    parts = []
    if loss_percent:
        before, now = apart(100 * old.npu_share, 100 * new.npu_share, 4)
        parts.append(f"the NPU's share of the MACs went from {before}% to {now}%")
    if len(old.cpu_nodes) != len(new.cpu_nodes):
        parts.append(f"the nodes on the CPU went from {len(old.cpu_nodes)} to {len(new.cpu_nodes)}")
    message = ", and ".join(parts)
    message += _listed("New on the CPU", [f"{node.name} ({node.op_type}: {node.reason})" for node in moved])
    yield Change(new.job, "npu_share", is_worse, message, tuple(node.name for node in moved))


def _listed(title: str, items: Sequence[str]) -> str:
    more = f" and {len(items) - _NAMES_SHOWN} more" if len(items) > _NAMES_SHOWN else ""
    return f". {title}: {', '.join(items[:_NAMES_SHOWN])}{more}" if items else ""
