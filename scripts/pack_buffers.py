"""Runs the allocator on a CSV file of buffers with the columns lower, upper and size.

A buffer is live over [lower, upper). The output is the input with an `offset` column added.
Exits with 1 if the buffers could not be packed in time, and with 2 on bad input.
"""

import argparse
import csv
import multiprocessing
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from mapper.errors import MapperError
from mapper.io.user_files import read_text
from mapper.io.user_tables import find_table
from mapper.memory import Block, pack

COLUMNS = ("lower", "upper", "size")
EFFORT = 5
STARTUP_SECONDS = 0.5
MAX_NUMBER = 1 << 48


@dataclass(frozen=True)
class BufferTable:
    header: list[str]
    rows: list[list[str]]
    blocks: list[Block]


def read_buffers(path: Path) -> BufferTable:
    found = find_table(read_text(path), path, lambda cells: set(COLUMNS) <= {name.lower() for name in cells})
    if found is None:
        raise MapperError(f"{path} has no header row with the columns {', '.join(COLUMNS)}. Add one.")
    header = found.header.cells
    names = [name.lower() for name in header]
    if repeated := [name for name in COLUMNS if names.count(name) > 1]:
        raise MapperError(f"{path} has two columns named {repeated[0]}. Remove one.")
    kept = [position for position, name in enumerate(names) if name != "offset"]
    rows, blocks = [], []
    for line, row in found.rows:
        if any(row[len(header) :]):
            raise MapperError(f"{path}, line {line}: there are more cells than columns. Remove the extra ones.")
        cells = row + [""] * len(header)
        block = Block(*(whole_number(cells[names.index(name)], f"{path}, line {line}: {name}") for name in COLUMNS))
        if block.first > block.last or block.size_bytes < 0:
            raise MapperError(f"{path}, line {line}: lower must not pass upper, and size must not be negative.")
        rows.append([cells[position] for position in kept])
        blocks.append(block)
    return BufferTable([header[position] for position in kept], rows, blocks)


def whole_number(text: str, what: str) -> int:
    match = re.fullmatch(r"([+-]?\d{1,15})(\.00?)?", text)
    if not match or abs(int(match[1])) > MAX_NUMBER:
        raise MapperError(f"{what} is {text!r}. Write a whole number up to {MAX_NUMBER}, with digits only.")
    return int(match[1])


def attempt(blocks: list[Block], capacity: int) -> tuple[list[int] | None, float]:
    """The offsets, if every block fits, and the CPU seconds taken."""
    started = time.process_time()
    packing = pack(blocks, banks=1, bank_bytes=capacity, alignment_bytes=1, effort=EFFORT)
    offsets = [place[1] for place in packing.places if place]
    return offsets if packing.fits else None, time.process_time() - started


def solve(blocks: list[Block], capacity: int, seconds: float) -> tuple[list[int], float] | None:
    """A second core searches with time reversed, which has the same answers, in case the first finds none."""
    mirrored = [Block(-block.last, -block.first, block.size_bytes) for block in blocks]
    deadline = time.monotonic() + seconds
    with multiprocessing.Pool(2) as pool:
        results = [pool.apply_async(attempt, (each, capacity)) for each in (blocks, mirrored)]
        for result in results:
            try:
                offsets, cpu_seconds = result.get(max(deadline - time.monotonic(), 0))
            except multiprocessing.TimeoutError:
                continue
            if offsets is not None:
                return offsets, cpu_seconds
    return None


def write_buffers(path: Path, table: BufferTable, offsets: list[int]) -> None:
    try:
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow([*table.header, "offset"])
            writer.writerows([*row, offset] for row, offset in zip(table.rows, offsets, strict=True))
    except OSError as error:
        raise MapperError(f"cannot write {path}: {error.strerror}. Check the path.") from None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path, metavar="IN.csv")
    parser.add_argument("capacity", metavar="CAPACITY")
    parser.add_argument("output", type=Path, metavar="OUT.csv")
    parser.add_argument("--seconds", type=float, default=10.0, help="when to give up (default: 10)")
    arguments = parser.parse_args()
    try:
        capacity = whole_number(arguments.capacity, "the capacity")
        if capacity < 1:
            raise MapperError(f"the capacity is {capacity}. Give at least 1.")
        table = read_buffers(arguments.input)
        found = solve(table.blocks, capacity, arguments.seconds - STARTUP_SECONDS)
        if found is None:
            print(f"found no way to fit {len(table.blocks)} buffers in {capacity}", file=sys.stderr)
            return 1
        write_buffers(arguments.output, table, found[0])
    except MapperError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"{len(table.blocks)} buffers fit in {capacity}, found in {found[1]:.1f} s of CPU time")
    return 0


if __name__ == "__main__":
    sys.exit(main())
