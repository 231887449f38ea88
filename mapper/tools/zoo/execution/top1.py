"""A classifier's top-1 accuracy on the emulator, against each sample's true class."""

from pathlib import Path

import numpy as np

from mapper.errors import MapperError
from mapper.io import labels
from mapper.io.data import Executions
from mapper.progress import Progress
from mapper.runtime import Session
from mapper.runtime.batches import run_all
from snapshot_format.snapshot import Snapshot


def measure_top1(
    snapshot: Snapshot, data: Executions, gold: Path, class_names: Path | None, progress: Progress
) -> float:
    rows = snapshot.manifest.samples_per_execution
    classes, samples = labels.class_count(snapshot.manifest.outputs[0], rows, "Leave out the labels."), len(data) * rows
    names = labels.read_labels(class_names, classes) if class_names else ()
    files = data.names if len(data.names) == samples else ()
    try:
        true_classes = labels.read_gold(gold, samples, classes, names, files, progress)
    except MapperError as error:
        # The reader names the flag of `mapper run`.
        raise MapperError(str(error).replace("given as --labels", "given as class_names")) from None
    with Session(snapshot) as session:
        scores = np.concatenate([outputs[0].reshape(-1, classes) for outputs in run_all(session, data)])
    return labels.accuracy(scores, true_classes)[0]
