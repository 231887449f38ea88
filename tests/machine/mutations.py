"""Seeded damage to programs."""

import msgspec

from snapshot_format.program import Kernel, Program


def _number_paths(value, path=()):
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _number_paths(item, (*path, key))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield path


def with_value(holder, path, change):
    """A copy in which `change` has been applied to what lies at a path of field names and indexes."""
    if not path:
        return change(holder)
    key, *rest = path
    if isinstance(key, int):
        return (*holder[:key], with_value(holder[key], rest, change), *holder[key + 1 :])
    return msgspec.structs.replace(holder, **{key: with_value(getattr(holder, key), rest, change)})


def with_a_number_changed(rng, record, kind=Program):
    """What the reader would decode after one number in the file changed; None if it refuses the types."""
    tree = msgspec.json.decode(msgspec.json.encode(record))
    *parents, key = rng.choice(list(_number_paths(tree)))
    holder = tree
    for parent in parents:
        holder = holder[parent]
    old = holder[key]
    extremes = (
        [1e-300, 1e300, -1e300, float("inf"), float("nan")] if isinstance(old, float) else [1 << 14, 1 << 30, 1 << 40]
    )
    holder[key] = rng.choice([0, old + 1, old - 1, old + 4, old * 2, -old, *extremes])
    try:
        return msgspec.convert(tree, kind)
    except msgspec.ValidationError:
        return None


def reordered(rng, program):
    """The same program in another order that its dependencies allow, far from the written one."""
    waits, last_kernels = [], {}
    followers = [[] for _ in program.instructions]
    for index, instruction in enumerate(program.instructions):
        before = set(instruction.after)
        if isinstance(instruction, Kernel):
            before.add(last_kernels.get(instruction.column, -1))
            last_kernels[instruction.column] = index
        before.discard(-1)
        waits.append(len(before))
        for earlier in before:
            followers[earlier].append(index)
    ready = [index for index, count in enumerate(waits) if not count]
    places = {}
    while ready:
        index = max(ready) if rng.random() < 0.7 else rng.choice(ready)
        ready.remove(index)
        places[index] = len(places)
        for follower in followers[index]:
            waits[follower] -= 1
            if not waits[follower]:
                ready.append(follower)
    instructions = (program.instructions[index] for index in places)
    renumbered = (msgspec.structs.replace(each, after=tuple(places[at] for at in each.after)) for each in instructions)
    return msgspec.structs.replace(program, instructions=tuple(renumbered))
