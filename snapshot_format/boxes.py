"""Boxes: half-open ranges of samples, rows, width and channels."""

from typing import NamedTuple


class Box(NamedTuple):
    n0: int
    n1: int
    h0: int
    h1: int
    w0: int
    w1: int
    c0: int
    c1: int

    @property
    def origin(self) -> tuple[int, int, int, int]:
        return self[0], self[2], self[4], self[6]

    @property
    def extent(self) -> tuple[int, int, int, int]:
        n0, n1, h0, h1, w0, w1, c0, c1 = self
        return n1 - n0, h1 - h0, w1 - w0, c1 - c0

    @property
    def volume(self) -> int:
        n0, n1, h0, h1, w0, w1, c0, c1 = self
        return (n1 - n0) * (h1 - h0) * (w1 - w0) * (c1 - c0)


def box_at(origin: tuple[int, ...], extent: tuple[int, ...]) -> Box:
    n, h, w, c = origin
    return Box(n, n + extent[0], h, h + extent[1], w, w + extent[2], c, c + extent[3])


def shift(box: Box, rows: int, width: int, channels: int) -> Box:
    n0, n1, h0, h1, w0, w1, c0, c1 = box
    return Box(n0, n1, h0 + rows, h1 + rows, w0 + width, w1 + width, c0 + channels, c1 + channels)


def overlap(first: Box, second: Box) -> Box | None:
    an0, an1, ah0, ah1, aw0, aw1, ac0, ac1 = first
    bn0, bn1, bh0, bh1, bw0, bw1, bc0, bc1 = second
    if ah0 >= bh1 or bh0 >= ah1 or aw0 >= bw1 or bw0 >= aw1:
        return None
    if ac0 >= bc1 or bc0 >= ac1 or an0 >= bn1 or bn0 >= an1:
        return None
    # Calling max and min would take three times as long, in the compiler's hottest function.
    return Box(
        an0 if an0 > bn0 else bn0, an1 if an1 < bn1 else bn1, ah0 if ah0 > bh0 else bh0, ah1 if ah1 < bh1 else bh1,
        aw0 if aw0 > bw0 else bw0, aw1 if aw1 < bw1 else bw1, ac0 if ac0 > bc0 else bc0, ac1 if ac1 < bc1 else bc1,
    )  # fmt: skip


def subtract(box: Box, hole: Box) -> list[Box]:
    """Disjoint boxes that cover what `hole` leaves of `box`."""
    common = overlap(box, hole)
    if common is None:
        return [box]
    pieces = []
    rest = list(box)
    for low in (0, 2, 4, 6):
        high = low + 1
        if rest[low] < common[low]:
            pieces.append(Box._make([*rest[:high], common[low], *rest[high + 1 :]]))
            rest[low] = common[low]
        if rest[high] > common[high]:
            pieces.append(Box._make([*rest[:low], common[high], *rest[high:]]))
            rest[high] = common[high]
    return pieces
