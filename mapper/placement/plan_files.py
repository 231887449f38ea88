"""Plans as JSON that users save, edit and compile."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from mapper.errors import MapperError
from mapper.io.user_files import read_text, suggestion
from mapper.placement.plan import Plan
from snapshot_format.record import Record

PLAN_FORMAT = 1


class _PlanFile(Record, frozen=True):
    plan_format: int
    subgraphs: tuple[Plan, ...]


def plans_json(plans: Sequence[Plan]) -> bytes:
    """One Plan for each NPU subgraph, with a line for each layer."""

    def line(value: object) -> str:
        return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()

    def listed(items: list[str], depth: int) -> str:
        return "[\n" + ",\n".join("  " * (depth + 1) + item for item in items) + "\n" + "  " * depth + "]"

    subgraphs = []
    for plan in plans:
        chains = [
            f'{{"stripes": {line(chain.stripes)}, "layers": {listed(list(map(line, chain.layers)), 2)}}}'
            if len(chain.layers) > 1
            else f'{{"layers": [{line(chain.layers[0])}]}}'
            for chain in plan.chains
        ]
        sums = f'"split_sums": {line(plan.split_sums)}, ' if plan.split_sums else ""
        streams = f'"memory_streams": {plan.memory_streams}, ' if plan.memory_streams else ""
        subgraphs.append(f'{{"units": {line(plan.units)}, {sums}{streams}"chains": {listed(chains, 1)}}}')
    return f'{{"plan_format": {PLAN_FORMAT}, "subgraphs": {listed(subgraphs, 0)}}}\n'.encode()


def read_plans(path: Path) -> tuple[Plan, ...]:
    try:
        document = json.loads(read_text(path), object_pairs_hook=_unique_keys)
    except (ValueError, RecursionError) as error:
        raise MapperError(
            f"{path} is not valid JSON: {error}. Correct it, or save it again with --save-plan."
        ) from None
    version = document.get("plan_format") if isinstance(document, dict) else None
    if version is None:
        raise MapperError(f'{path} is not a Plan: it has no "plan_format". Start from a file that --save-plan wrote.')
    if type(version) is not int or version < 1:
        raise MapperError(f'{path}: "plan_format" is {json.dumps(version)}. Write the whole number {PLAN_FORMAT}.')
    if version > PLAN_FORMAT:
        raise MapperError(
            f"{path} has Plan format {version}, and this mapper reads up to {PLAN_FORMAT}. Upgrade mapper."
        )
    try:
        return msgspec.convert(document, _PlanFile).subgraphs
    except msgspec.ValidationError as error:
        words = str(error).split("`")
        hint = suggestion(words[1], _keys()) if "unknown field" in words[0] else ""
        raise MapperError(f"{path}: {str(error).replace('$.', '')}.{hint or ' Correct that key.'}") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(key for key in keys if keys.count(key) > 1)!r} stands twice in one object")
    return table


def _keys() -> list[str]:
    definitions = msgspec.json.schema(_PlanFile)["$defs"]
    return [key for definition in definitions.values() for key in definition["properties"]]
