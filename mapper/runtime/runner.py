"""`mapper.Runner`."""

import os
import sys
from typing import Final

from mapper.options import environment
from mapper.progress import WarningProgress
from mapper.runtime.board import Board
from mapper.runtime.session import Session
from snapshot_format.files.reading import load

_PROCESS_BOARD: Final = Board()


class Runner(Session):
    """Runs a snapshot on the emulator: call it with a list of arrays, and get a list.

    `npu_only` leaves out the CPU subgraphs. A process's Runners share one emulated device, unless
    one asks for its `own_device`. With VAISW_RUNSESSION_SUMMARY set it prints its summary on closing.
    """

    def __init__(
        self, snapshot_dir: str | os.PathLike[str], npu_only: bool = False, *, own_device: bool = False
    ) -> None:
        progress = WarningProgress()
        environment.warn_of_unknown_variables(progress)
        prints_summary = environment.wants_summary(environment.read_settings(progress))
        snapshot = load(snapshot_dir)
        for notice in snapshot.manifest.notices:
            progress.warn(f"{snapshot.manifest.network}: {notice}")
        super().__init__(snapshot, npu_only, None if own_device else _PROCESS_BOARD, progress)
        if prints_summary:
            summary = self._summary
            self._resources.on_release = lambda: _print(summary())


def _print(text: str) -> None:
    sys.stdout.write(text + "\n")
    sys.stdout.flush()
