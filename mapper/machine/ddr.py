"""The emulated DDR of one device, which all the snapshots loaded on it share."""

import bisect
import threading
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from snapshot_format.errors import MapperError
from snapshot_format.numbers import round_up
from snapshot_format.target import Device

MEMORY_BYTES: Final = 1 << 34
"""What may be allocated in one memory at a time."""
_ADDRESS_BITS: Final = 48
_ALIGNMENT_BYTES: Final = 64

Bytes = NDArray[np.uint8]


class Ddr:
    """Safe across threads. An address is never given out twice, so a stale one is always caught."""

    def __init__(self, device: Device) -> None:
        self.memories = device.ddr.memories
        self._lock = threading.RLock()
        self._arrays: dict[int, Bytes] = {}
        self._addresses: list[int] = []
        self._used_bytes: dict[int, int] = {}
        self._next_offset = _ALIGNMENT_BYTES

    def allocate(self, memory: int, size_bytes: int) -> int:
        """The address of `size_bytes` zeros. The host commits only the pages that are touched."""
        if not 0 <= memory < self.memories:
            raise MapperError(f"there is no DDR memory {memory}: choose one from 0 to {self.memories - 1}")
        with self._lock:
            used_bytes = self._used_bytes.get(memory, 0)
            if not 0 < size_bytes <= MEMORY_BYTES - used_bytes:
                raise MapperError(
                    f"cannot allocate {size_bytes} bytes in DDR memory {memory}: "
                    f"ask for 1 to {MEMORY_BYTES - used_bytes}, or free a buffer"
                )
            try:
                array = np.zeros(size_bytes, np.uint8)
            except MemoryError:
                raise MapperError(f"this machine has no room for {size_bytes} bytes of emulated DDR") from None
            address = (memory << _ADDRESS_BITS) + self._next_offset
            self._next_offset += round_up(size_bytes, _ALIGNMENT_BYTES)
            self._used_bytes[memory] = used_bytes + size_bytes
            self._arrays[address] = array
            bisect.insort(self._addresses, address)
            return address

    def free(self, address: int) -> None:
        with self._lock:
            if address not in self._arrays:
                raise MapperError(f"no DDR buffer starts at {address:#x}: it was never allocated, or is already free")
            self._used_bytes[address >> _ADDRESS_BITS] -= self._arrays.pop(address).size
            del self._addresses[bisect.bisect_left(self._addresses, address)]

    def view(self, address: int, size_bytes: int) -> Bytes:
        """The writable bytes at `address`, which must lie within one allocation."""
        base, array = self.allocation_at(address, size_bytes)
        return array[address - base : address - base + size_bytes]

    def allocation_at(self, address: int, size_bytes: int = 1) -> tuple[int, Bytes]:
        """The address and the bytes of the allocation that holds these."""
        with self._lock:
            if position := bisect.bisect_right(self._addresses, address):
                base = self._addresses[position - 1]
                array = self._arrays[base]
                if 0 <= size_bytes <= array.size - (address - base):
                    return base, array
        raise MapperError(f"the {size_bytes} bytes at {address:#x} do not lie within an allocated DDR buffer")

    def address_of(self, array: NDArray[Any]) -> int | None:
        """The address of an array that is a contiguous view of this DDR, else None."""
        if not array.flags.c_contiguous:
            return None
        pointer = array.ctypes.data
        with self._lock:
            # A copy, since collecting an unused Runner frees its buffers at any moment.
            for address, held in self._arrays.copy().items():
                offset = pointer - held.ctypes.data
                if 0 <= offset < held.size and offset + array.nbytes <= held.size:
                    return address + offset
        return None
