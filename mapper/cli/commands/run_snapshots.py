"""The work of `mapper run`: snapshots on one device, a batch of each in turn."""

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import msgspec
import numpy as np

from mapper.cli.console import ConsoleProgress, counted, print_error, print_fields, print_json, print_text
from mapper.cli.summary import cpu_caveat
from mapper.errors import MapperError
from mapper.io import labels
from mapper.io.data import Execution, ImageSettings, open_data, synthetic_data
from mapper.io.data.images import warn_of_order
from mapper.io.output_guard import Guard, write_output
from mapper.io.output_kinds import FileKind, run_outputs
from mapper.options import Options, environment
from mapper.progress import Progress
from mapper.runtime import Board, Session
from mapper.runtime.batches import IoMode, run_batches
from mapper.runtime.exchange.endpoints import interface_of
from mapper.runtime.output_file import joined_outputs, npz_bytes
from mapper.target.arithmetic import Array
from snapshot_format.files.reading import load

_SAMPLES_SHOWN: Final = 20


@dataclass(frozen=True)
class RunFiles:
    snapshot: Path
    inputs: Path | None
    outputs: Path | None
    labels: Path | None
    gold: Path | None


@dataclass(frozen=True)
class RunSettings:
    options: Options
    """Its image flags."""
    count: int | None
    repeat: int
    seed: int
    npu_only: bool
    io_mode: IoMode


class _RunResult(msgspec.Struct, frozen=True, omit_defaults=True):
    network: str
    ip: str
    batch: int
    latency_ms: float
    alone_ms: float
    whole_graph_ms: float | None
    cpu_subgraphs: int
    samples: int
    inferences: int
    top1: float | None = None
    top5: float | None = None
    ties: int | None = None
    skipped: int | None = None


class _SnapshotRun:
    """One snapshot with its data. Every file is read and checked before anything runs."""

    def __init__(self, session: Session, files: RunFiles, settings: RunSettings, progress: Progress) -> None:
        self.session, self.files, self._settings = session, files, settings
        manifest = session.manifest
        inputs = [endpoint.value for endpoint in session.interface.inputs]
        # Under --npu-only an input may lie behind a CPU subgraph, where the model's preparation does not apply.
        images = settings.options.images(manifest if set(inputs) <= set(manifest.inputs) else None)
        if files.inputs is None:
            self._data = synthetic_data(inputs, manifest.executions, settings.seed)
        else:
            self._data = open_data(files.inputs, inputs, images=images, progress=progress)
        self.images = images if self._data.names else None
        rows = manifest.samples_per_execution
        available = len(self._data) * rows
        self.results: list[Execution] = []
        self._names = self._data.names if len(self._data.names) == available else ()
        if files.outputs:
            warn_of_order(self._data.names, "--outputs", progress)
        self._labels = labels.read_labels(files.labels, self._classes()) if files.labels else ()
        self._true_classes: dict[int, int] = {}
        if files.gold:
            if files.inputs is None:
                raise MapperError("--gold needs the samples that it describes. Give them with --inputs.")
            self._true_classes = labels.read_known_classes(
                files.gold, available, self._classes(), self._labels, self._names, progress, settings.count
            )
        self._chosen = list(self._true_classes or range(available))[: settings.count]
        self.samples = len(self._chosen)
        reached = self._chosen[-1] + 1 if self.samples == settings.count else available
        self._skipped = sorted(set(range(reached)) - set(self._chosen))
        if self._skipped:
            progress.warn(
                f"skipped {counted(len(self._skipped), 'image')} with no line in {files.gold}, "
                f"beginning with {self._names[self._skipped[0]]}."
            )
        executions = sorted({sample // rows for sample in self._chosen})
        self._data = self._data.only(set(executions))
        self._score_rows = np.searchsorted(executions, np.array(self._chosen) // rows) * rows + np.mod(
            self._chosen, rows
        )
        self.inferences = math.ceil(len(executions) / manifest.executions) * settings.repeat

    def batches(self) -> Iterator[bool]:
        """Yields after each batch."""
        is_wanted = self.files.outputs or self.files.labels or self.files.gold
        for repetition in range(self._settings.repeat):
            for batch in run_batches(self.session, self._data, self._settings.io_mode):
                if is_wanted and repetition == 0:
                    self.results += batch
                yield True

    def outcome(self) -> _RunResult:
        session = self.session
        result = _RunResult(
            *(session.network, session.ip, session.batch, session.latency_ms, session.alone_latency_ms),
            *(session.whole_graph_ms, len(session.manifest.cpu_steps), self.samples, self.inferences),
        )
        if not self._true_classes:
            return result
        top1, top5, ties = labels.accuracy_with_ties(self._scores(), [self._true_classes[i] for i in self._chosen])
        return msgspec.structs.replace(result, top1=top1, top5=top5, ties=ties, skipped=len(self._skipped))

    def predictions(self) -> Iterator[str]:
        """Shown where there are names and no true classes."""
        if self._labels and not self._true_classes:
            scores = self._scores()[:_SAMPLES_SHOWN]
            for index, best in enumerate(labels.top_classes(scores)):
                sample = self._names[index] if self._names else f"sample {index}"
                yield f"{sample}: " + "; ".join(f"{self._labels[each]} ({scores[index, each]:.3g})" for each in best)
            if self.samples > _SAMPLES_SHOWN:
                yield f"... and {self.samples - _SAMPLES_SHOWN} more, which --outputs saves."

    def _classes(self) -> int:
        value, rows = self.session.interface.outputs[0].value, self.session.manifest.samples_per_execution
        return labels.class_count(value, rows, "--labels and --gold do not apply. Save it with --outputs instead.")

    def _scores(self) -> Array:
        scores = np.concatenate([outputs[0].reshape(-1, self._classes()) for outputs in self.results])
        return np.asarray(scores[self._score_rows])


def run_snapshots(all_files: Sequence[RunFiles], settings: RunSettings, as_json: bool) -> None:
    shows_summary = environment.wants_summary(environment.read_settings(Progress()))
    with contextlib.ExitStack() as stack:
        with ConsoleProgress() as progress:
            board, sessions = Board(), []
            for files in all_files:
                warns = progress if files.inputs else None  # Random data is bound to saturate.
                snapshot = load(files.snapshot)
                interface = interface_of(snapshot.manifest, settings.npu_only)
                session = stack.enter_context(Session(snapshot, interface, board, warns))
                for notice in session.manifest.notices:
                    progress.warn(f"{session.network}: {notice}")
                sessions.append(session)
            kind = run_outputs([name for session in sessions for name in session.output_names])
            _check_outputs(all_files, kind)
            runs = [_SnapshotRun(*each, settings, progress) for each in zip(sessions, all_files, strict=True)]
            _run_in_turn(runs, progress)
            _save(runs, kind, progress)
            progress.step("Simulating")
            outcomes = [run.outcome() for run in runs]
        if as_json:
            print_json({"models": outcomes})
        for run, outcome in zip(runs, outcomes, strict=True):
            if not as_json:
                _print_outcome(run, outcome, is_alone=len(runs) == 1)
            if shows_summary:
                (print_error if as_json else print_text)(f"\n{run.session.summary()}\n")


def _check_outputs(all_files: Sequence[RunFiles], kind: FileKind) -> None:
    guard = Guard(path for files in all_files for path in (files.snapshot, files.inputs, files.labels, files.gold))
    for path in dict.fromkeys(files.outputs for files in all_files if files.outputs):
        guard.file(path, "--outputs", kind)


def _run_in_turn(runs: Sequence[_SnapshotRun], progress: Progress) -> None:
    total = max(run.inferences for run in runs)
    progress.step("Running on the emulator", 0, total)
    for done, _ in enumerate(itertools.zip_longest(*(run.batches() for run in runs)), 1):
        progress.step("Running on the emulator", done, total)


def _save(runs: Sequence[_SnapshotRun], kind: FileKind, progress: Progress) -> None:
    """Where snapshots share a file, a key begins with its network's name; with its place too, if that repeats."""
    for path in dict.fromkeys(run.files.outputs for run in runs if run.files.outputs):
        sharing = [run for run in runs if run.files.outputs == path]
        networks = Counter(run.session.network for run in sharing)
        arrays: dict[str, Array] = {}
        for place, run in enumerate(sharing):
            network = run.session.network
            prefix = "" if len(sharing) == 1 else f"{network}/" if networks[network] == 1 else f"{network}.{place}/"
            values = [endpoint.value for endpoint in run.session.interface.outputs]
            arrays |= {prefix + name: array for name, array in joined_outputs(values, run.results).items()}
        if aside := write_output(path, npz_bytes(arrays), kind):
            progress.warn(f"{path} had no mark of mapper's, so the earlier file is kept as {aside}.")


def _preparation(images: ImageSettings) -> str:
    mean, std = (",".join(f"{each:g}" for each in numbers) for numbers in (images.mean, images.std))
    caveat = "; the defaults, since the snapshot records none" if images.origin == "assumed" else ""
    if images.pixels:
        return f"{images.fit}, as {images.pixels} pixels; on the NPU {images.channel_order}, mean {mean}, std {std}"
    return f"{images.fit}, {images.channel_order}, mean {mean}, std {std}{caveat}"


def _print_outcome(run: _SnapshotRun, outcome: _RunResult, is_alone: bool) -> None:
    print_text(f"{outcome.network} on {outcome.ip}, emulated")
    data = f"from {run.files.inputs}" if run.files.inputs else "of random data"
    latency = f"{outcome.latency_ms:.4g} ms a batch of {outcome.batch}, simulated{cpu_caveat(outcome.cpu_subgraphs)}"
    fields = [
        ("Ran", f"{counted(outcome.samples, 'sample')} {data}, in {counted(outcome.inferences, 'inference')}"),
        ("Latency", latency if is_alone else f"{latency}; {outcome.alone_ms:.4g} ms with the device to itself"),
        ("End to end", f"{outcome.whole_graph_ms:.4g} ms with the board's host, estimated for the tensors as passed"),
    ]
    if run.images:
        fields.insert(1, ("Images", _preparation(run.images)))
    if outcome.top1 is not None:
        ties = f"; {counted(outcome.ties, 'hit')} only tied for first place" if outcome.ties else ""
        fields.append(("Accuracy", f"top-1 {outcome.top1:.2%}, top-5 {outcome.top5:.2%}{ties}"))
    if run.files.outputs:
        fields.append(("Outputs", str(run.files.outputs)))
    print_fields(fields)
    for line in run.predictions():
        print_text(f"  {line}")
