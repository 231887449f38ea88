"""`mapper.Runner`."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Final

from mapper.errors import MapperError
from mapper.options import environment
from mapper.progress import WarningProgress
from mapper.runtime.board import Board
from mapper.runtime.exchange.endpoints import interface_of
from mapper.runtime.exchange.layouts import chosen_layout
from mapper.runtime.session import Session
from snapshot_format.files.reading import load

_PROCESS_BOARD: Final = Board()


class Runner(Session):
    """Runs a snapshot on the emulator: call it with a list of arrays, and get a list.

    The arguments are those of AMD's runner, in its order. `network_name` is ignored. `input_format` and
    `output_format` are the application's layout of images, and `npu_only` leaves out the CPU subgraphs.
    A process's Runners share one emulated device, unless one asks for its `own_device`.
    With VAISW_RUNSESSION_SUMMARY set it prints its summary on closing.
    """

    def __init__(
        self,
        snapshot_dir: str | os.PathLike[str] | None = None,
        network_name: str | bool | None = None,
        output_names: Iterable[str] | None = None,
        input_format: str | None = None,
        output_format: str | None = None,
        npu_only: bool = False,
        *,
        own_device: bool = False,
    ) -> None:
        if not isinstance(network_name, str | None):  # `Runner(snapshot, True)` is documented too.
            npu_only = _switch(network_name, "the second argument", "a network's name, ") or npu_only
        npu_only = _switch(npu_only, "npu_only")
        layouts = chosen_layout(input_format, "input_format"), chosen_layout(output_format, "output_format")
        progress = WarningProgress()
        environment.warn_of_unknown_variables(progress)
        settings = environment.read_settings(progress)
        snapshot = load(snapshot_dir or _default_folder(settings))
        interface = interface_of(snapshot.manifest, npu_only)
        if names := _names(output_names):
            interface = interface.with_outputs(names)
        for notice in snapshot.manifest.notices:
            progress.warn(f"{snapshot.manifest.network}: {notice}")
        super().__init__(snapshot, interface.in_layouts(*layouts), None if own_device else _PROCESS_BOARD, progress)
        if environment.wants_summary(settings):
            summary = self._summary
            self._resources.on_release = lambda: _print(summary())


def _switch(given: object, argument: str, or_else: str = "") -> bool:
    if given not in (True, False, None):
        raise MapperError(f"{argument} is {given!r}. Give {or_else}True or False.")
    return bool(given)


def _names(given: Iterable[str] | None) -> list[str]:
    if not isinstance(given, Iterable | None):
        raise MapperError(f"output_names is {given!r}. Give a list of names, or None for all.")
    return [] if given is None else [given] if given and isinstance(given, str) else list(given)


def _default_folder(settings: Mapping[str, environment.Setting]) -> str:
    if environment.SNAPSHOT_DIRECTORY not in settings:
        raise MapperError(f"no snapshot is named. Give the Runner its folder, or set {environment.SNAPSHOT_DIRECTORY}.")
    return os.path.expanduser(settings[environment.SNAPSHOT_DIRECTORY].text)  # noqa: PTH111


def _print(text: str) -> None:
    sys.stdout.write(text + "\n")
    sys.stdout.flush()
