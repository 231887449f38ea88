"""A whole snapshot in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from snapshot_format.details import Details, decode_details
from snapshot_format.files.encoding import decode_manifest, encode_manifest, sha256
from snapshot_format.manifest import DETAILS_FILE, MANIFEST_FILE, Manifest, NpuStep, StoredFile
from snapshot_format.program import Program


@dataclass(frozen=True, eq=False)
class Snapshot:
    manifest: Manifest
    programs: tuple[Program, ...] = field(repr=False)
    """One for each of `manifest.npu_steps`."""
    files: Mapping[str, bytes] = field(repr=False)
    """Every file's content by its name, the manifest's too."""
    prefill_programs: tuple[Program, ...] = field(default=(), repr=False)

    def of_prefill(self) -> "Snapshot | None":
        """To run a decoder's prefill. Its details are still those of a step of one token."""
        manifest = self.manifest.of_prefill()
        return None if manifest is None else Snapshot(manifest, self.prefill_programs, self.files)

    def weights(self, step: NpuStep) -> bytes:
        return self.files[step.weights]

    @cached_property
    def details(self) -> Details:
        """Decoded when first used, since running needs none of it."""
        return decode_details(self.files[DETAILS_FILE], DETAILS_FILE)


def seal(
    manifest: Manifest,
    programs: tuple[Program, ...],
    files: Mapping[str, bytes],
    prefill_programs: tuple[Program, ...] = (),
) -> Snapshot:
    """The snapshot of `files`, with their checksums and its own entered in the manifest."""
    stored = tuple(StoredFile(name, len(data), sha256(data)) for name, data in sorted(files.items()))
    text = encode_manifest(msgspec.structs.replace(manifest, files=stored))
    return Snapshot(decode_manifest(text), programs, {**files, MANIFEST_FILE: text}, prefill_programs)
