"""results.json, a released format. A reader ignores keys that it does not know."""

from pathlib import Path
from typing import Annotated, Final, Literal

import msgspec

import mapper
from mapper.errors import MapperError
from mapper.io.user_files import read_text
from snapshot_format.record import Positive
from snapshot_format.summary import Summary

RESULTS_FILE: Final = "results.json"
RESULTS_FORMAT: Final = "mapper-zoo"
RESULTS_VERSION: Final = 1

JobName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*\Z", max_length=255)]
ChangeKind = Literal[
    "latency", "end_to_end", "accuracy", "top1", "npu_share", "timing_model", "calibration",
    "ip", "batch", "precision", "strategy", "new", "missing",
]  # fmt: skip


class Miss(msgspec.Struct, frozen=True):
    """An absolute limit that a job does not meet."""

    limit: str
    """Its key."""
    message: str


class Passed(Summary, frozen=True, kw_only=True, tag_field="status", tag="ok", forbid_unknown_fields=False):
    job: JobName
    sqnr_db: float | None
    """The worst output's on the evaluation data; null without any."""
    output_sqnr_db: dict[str, float]
    layer_sqnr_db: dict[str, float]
    """The own SQNR of the layers that lose most."""
    layer_ms: dict[str, float]
    """Each layer's part of the latency."""
    warnings: tuple[str, ...]
    calibration_sqnr_db: float | None = None
    """What the compile itself measured."""
    top1: float | None = None
    """A share of the evaluation data; null without labels."""
    missed_limits: tuple[Miss, ...] = ()

    @property
    def npu_share(self) -> float:
        """Of the MACs. A model with none is wholly on the NPU unless it has CPU subgraphs."""
        return self.macs_npu / self.macs_total if self.macs_total else float(not self.cpu_subgraphs)


class Failed(msgspec.Struct, frozen=True, kw_only=True, tag_field="status", tag="failed"):
    job: JobName
    network: str
    ip: str
    batch: int | Literal["native"] | None
    """As it was asked for."""
    precision: str
    strategy: str
    error: str


Result = Passed | Failed


class Shard(msgspec.Struct, frozen=True):
    index: Positive
    count: Positive
    zoo: str
    """The SHA-256 of all the shards' job names."""


class Change(msgspec.Struct, frozen=True):
    """A difference from the baseline."""

    job: str
    kind: ChangeKind
    regression: bool
    message: str
    layers: tuple[str, ...] = ()
    """The layers that changed, or for `npu_share` the ONNX nodes, the largest change first."""


class Results(msgspec.Struct, frozen=True, kw_only=True):
    format: str = RESULTS_FORMAT
    format_version: int = RESULTS_VERSION
    compiler_version: str = mapper.__version__
    shard: Shard | None = None
    changes: tuple[Change, ...] | None = None
    """Null without a baseline."""
    left_out: tuple[str, ...] = ()
    """The zoo's models that --only or --no-download kept out of this run."""
    results: tuple[Result, ...]

    @property
    def failed(self) -> list[Failed]:
        return [each for each in self.results if isinstance(each, Failed)]

    @property
    def misses(self) -> list[tuple[str, Miss]]:
        """Each with its job."""
        return [(each.job, miss) for each in self.results if isinstance(each, Passed) for miss in each.missed_limits]

    @property
    def regressions(self) -> list[Change]:
        return [each for each in self.changes or () if each.regression]


class _ResultsHeader(msgspec.Struct):
    format: object = None
    format_version: object = None


def encode_results(results: Results) -> bytes:
    return msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n"


def results_file(path: Path) -> Path:
    """`path` is a results.json, or the folder that holds one."""
    return path / RESULTS_FILE if path.is_dir() else path


def read_results(path: Path) -> Results:
    path = results_file(path)
    text = read_text(path)
    try:
        header = msgspec.json.decode(text, type=_ResultsHeader)
        if header.format != RESULTS_FORMAT:
            raise MapperError(f"{path} does not hold a zoo's results. Give the results.json that `mapper zoo` wrote.")
        if isinstance(header.format_version, int) and header.format_version > RESULTS_VERSION:
            raise MapperError(
                f"{path} has format version {header.format_version}, and this mapper reads up to {RESULTS_VERSION}. "
                "Upgrade mapper."
            )
        return msgspec.json.decode(text, type=Results)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise MapperError(f"{path} is damaged: {error}. Replace it with a results.json from `mapper zoo`.") from None
