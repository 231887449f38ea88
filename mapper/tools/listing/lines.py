"""The lines of the control listing. docs/reference/control.md explains each field."""

from typing import Literal

import msgspec

from snapshot_format.control import Side

Direction = Literal["mm2s", "s2mm"]


class _Part(msgspec.Struct, frozen=True, gc=False):
    pass


class Tile(_Part, frozen=True):
    """On the device, not within the IP."""

    column: int
    row: int


class SwitchPort(_Part, frozen=True):
    type: Side
    number: int
    mux: Literal["dma"] | None = None


class SlotRule(_Part, frozen=True):
    slot: int
    id: int
    mask: int
    arbiter: int
    select: int


class DdrPlace(_Part, frozen=True):
    region: int
    kind: str
    port: int | None
    sample: int | None
    unit: int | None
    execution: int | None
    memory: int
    size_bytes: int
    file_offset_bytes: int | None
    offset_bytes: int


class Dimension(_Part, frozen=True):
    wrap: int
    step_words: int


class LockValue(_Part, frozen=True):
    lock: int
    value: int


class Line(_Part, frozen=True, tag_field="action"):
    subgraph: int
    round: int
    controller: int
    tile: Tile


class _Setting(Line, frozen=True, omit_defaults=True):
    """Holds only the fields of its kind."""

    kind: Literal["circuit", "packet_input", "packet_output"]
    input: SwitchPort | None = None
    output: SwitchPort | None = None
    rules: tuple[SlotRule, ...] | None = None
    arbiter: int | None = None
    select_mask: int | None = None
    drop_header: bool | None = None


class ConnectLine(_Setting, frozen=True, tag="connect"):
    pass


class DisconnectLine(_Setting, frozen=True, tag="disconnect"):
    pass


class _TaskLine(Line, frozen=True):
    layer: str
    operation: int
    kernel: bool
    direction: Direction
    channel: int


class DescriptorLine(_TaskLine, frozen=True, tag="descriptor"):
    bd: int
    address: int | None
    ddr: DdrPlace | None
    length_words: int
    dimensions: tuple[Dimension, ...]
    iterations: int
    iteration_step_words: int
    acquire: LockValue | None
    release: LockValue | None
    next_bd: int | None
    packet_id: int | None
    call_offset_words: int | None


class PushLine(_TaskLine, frozen=True, tag="push"):
    bd: int
    repeats: int
    token: bool
    discards: bool
    cores_packet_id: int | None


class WaitLine(_TaskLine, frozen=True, tag="wait"):
    tokens: int


class LockLine(Line, frozen=True, tag="lock"):
    lock: int
    value: int
