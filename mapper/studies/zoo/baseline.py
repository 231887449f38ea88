"""What changed since an earlier run's results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from mapper.studies.figures import number
from mapper.studies.zoo.results import Change, Passed, Result

_NAMES_SHOWN: Final = 5
_LEAST_LAYER_SHARE: Final = 0.01
"""A layer counts as changed from this share of the latency's change."""
_LEAST_LAYER_DB: Final = 0.1


@dataclass(frozen=True)
class Tolerances:
    latency_percent: float = 2.0
    sqnr_db: float = 0.5
    npu_share_percent: float = 0.0
    """In points of the MACs. At 0, one more node on the CPU counts too, even if it has no MACs."""


def find_changes(
    baseline: Sequence[Result], results: Sequence[Result], tolerances: Tolerances, *, is_whole: bool
) -> tuple[Change, ...]:
    """Only a run that `is_whole`, not a shard or a selection, can lack a job of the baseline."""
    earlier = {_identity(each): each for each in baseline if isinstance(each, Passed)}
    changes: list[Change] = []
    for new in (each for each in results if isinstance(each, Passed)):
        if old := earlier.get(_identity(new)):
            for compare in (_latency, _accuracy, _npu_share):
                changes += compare(old, new, tolerances)
        else:
            changes.append(Change(new.job, "new", False, "the baseline has no result for it"))
    names, identities = {each.job for each in results}, set(map(_identity, results))
    gone = [old for identity, old in earlier.items() if identity not in identities and old.job not in names]
    if is_whole:
        changes += (Change(old.job, "missing", False, "it is in the baseline, but not in this run") for old in gone)
    return tuple(changes)


def _identity(result: Result) -> tuple[object, ...]:
    return result.network, result.ip, result.batch, result.precision, result.strategy


def _latency(old: Passed, new: Passed, tolerances: Tolerances) -> Iterator[Change]:
    times = f"from {number(old.latency_ms, 4)} to {number(new.latency_ms, 4)} ms"
    if old.timing_model != new.timing_model:
        models = f"the timing model changed from {old.timing_model} to {new.timing_model}"
        yield Change(new.job, "timing_model", False, f"{models}, so the latency ({times}) is not judged")
        return
    growth_ms = new.latency_ms - old.latency_ms
    # A model that had no NPU subgraph had no latency to worsen.
    if not old.latency_ms or abs(growth_ms) <= old.latency_ms * (tolerances.latency_percent / 100 + 1e-9):
        return
    deltas = {name: new.layer_ms.get(name, 0) - old.layer_ms.get(name, 0) for name in old.layer_ms | new.layer_ms}
    changed = [name for name, delta in deltas.items() if abs(delta) >= abs(growth_ms) * _LEAST_LAYER_SHARE]
    changed.sort(key=lambda name: -deltas[name] * growth_ms)

    def describe(name: str) -> str:
        state = "new, " if name not in old.layer_ms else "gone, " if name not in new.layer_ms else ""
        return f"{name} ({state}{'+' if deltas[name] > 0 else ''}{number(deltas[name], 2)} ms)"

    message = f"the latency {'rose' if growth_ms > 0 else 'fell'} {abs(growth_ms) / old.latency_ms:.1%}, {times}"
    message += _listed("Layers", list(map(describe, changed)))
    yield Change(new.job, "latency", growth_ms > 0, message, tuple(changed))


def _accuracy(old: Passed, new: Passed, tolerances: Tolerances) -> Iterator[Change]:
    if old.sqnr_db is None:
        return
    if new.sqnr_db is None:
        yield Change(new.job, "accuracy", False, "it has no evaluation data any more, so its accuracy is not judged")
        return
    pairs = {f"the SQNR of {name}": (db, new.output_sqnr_db.get(name, db)) for name, db in old.output_sqnr_db.items()}
    if old.output_sqnr_db.keys() != new.output_sqnr_db.keys() or not pairs:
        pairs["the worst SQNR"] = (old.sqnr_db, new.sqnr_db)
    what, (old_db, new_db) = min(pairs.items(), key=lambda pair: pair[1][1] - pair[1][0])
    if abs(new_db - old_db) <= tolerances.sqnr_db + 1e-9:
        return
    message = f"{what} {'fell' if new_db < old_db else 'rose'} from {old_db:.1f} to {new_db:.1f} dB"
    # Only the layers that lose most are recorded. One that was not among them was better than they all.
    unlisted_db = max(old.layer_sqnr_db.values(), default=float("inf"))
    drops = {name: old.layer_sqnr_db.get(name, unlisted_db) - db for name, db in new.layer_sqnr_db.items()}
    worse = [name for name in drops if drops[name] >= _LEAST_LAYER_DB and new_db < old_db]
    worse.sort(key=lambda name: -drops[name])
    message += _listed("Layers that lose more", [f"{name} (now {new.layer_sqnr_db[name]:.1f} dB)" for name in worse])
    yield Change(new.job, "accuracy", new_db < old_db, message, tuple(worse))


def _npu_share(old: Passed, new: Passed, tolerances: Tolerances) -> Iterator[Change]:
    was_on_cpu = {node.name for node in old.cpu_nodes}
    moved = [node for node in new.cpu_nodes if node.name not in was_on_cpu]
    loss_percent = 100 * (old.npu_share - new.npu_share)
    more_nodes = len(new.cpu_nodes) > len(old.cpu_nodes)
    if abs(loss_percent) <= tolerances.npu_share_percent and not more_nodes:
        return
    is_worse = loss_percent > tolerances.npu_share_percent or (more_nodes and not tolerances.npu_share_percent)
    message = (
        f"the NPU's share of the MACs went from {old.npu_share:.2%} to {new.npu_share:.2%}, "
        f"and the nodes on the CPU from {len(old.cpu_nodes)} to {len(new.cpu_nodes)}"
    )
    message += _listed("New on the CPU", [f"{node.name} ({node.op_type}: {node.reason})" for node in moved])
    yield Change(new.job, "npu_share", is_worse, message, tuple(node.name for node in moved))


def _listed(title: str, items: Sequence[str]) -> str:
    more = f" and {len(items) - _NAMES_SHOWN} more" if len(items) > _NAMES_SHOWN else ""
    return f". {title}: {', '.join(items[:_NAMES_SHOWN])}{more}" if items else ""
