"""Every option of a compile, in groups. A stage is given its own group, and no other.

After a change here, run scripts/options_page.py to write docs/reference/options.md again.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Literal

from mapper.errors import MapperError
from mapper.options import parsers
from mapper.options.declaration import OptionGroup, choice, option
from mapper.options.strategies import BUILT_IN_STRATEGIES
from mapper.target import DEFAULT_IP
from snapshot_format.manifest import ChannelOrder, Exchange, ImageFit, Manifest, PixelFormat, Precision

if TYPE_CHECKING:
    from mapper.io.data import ImageSettings

Effort = Literal["fast", "normal", "max"]
Objective = Literal["latency", "throughput"]
Partition = Literal["time", "npu"]
MixedSelection = Literal["sensitivity", "before_last_conv", "tail"]
DEFAULT_MIN_SQNR_DB: Final = 25.0

# ruff: noqa: RUF009 (`option` and `choice` return fields)
# fmt: off


@dataclass(frozen=True)
class ModelOptions(OptionGroup):
    """Target and shapes."""

    ip: str = option(
        DEFAULT_IP, parsers.text, "NAME", "An IP (see `mapper ips`), or a device's .toml file.", variable="NPU_IP",
    )
    batch: parsers.Batch | None = option(
        None, parsers.batch, "N|native", "Samples a batch; `native` is one a unit.",
        default_text="the model's if fixed, else 1",
    )
    input_shape: Mapping[str, tuple[int, ...]] = option(
        {}, parsers.input_shapes, "NAME=1x3x224x224", "Fix an input's open dimensions, other than the batch.",
        default_text="what the calibration data shows", repeatable=True,
    )
    input_value: Mapping[str, int] = option(
        {}, parsers.input_values, "NAME=N", "Fix an integer or boolean input, so that an If on it folds away.",
        default_text="none", repeatable=True, details="It stays an input, and any other value is refused.",
    )
    pixel_input: PixelFormat | None = choice(
        None, PixelFormat, "pixel format", "Take images as uint8 NHWC pixels, with their bytes in this order.",
        default_text="the model's floats", details="The first layer applies the image mean, std and channel order.",
    )
    states: tuple[str, ...] = option(
        (), parsers.texts, "INPUT=OUTPUT", "Keep an output on the device as the next call's input; `*` is a wildcard.",
        name="state", repeatable=True, details="See [state](runner.md#state).",
    )
    context: int | None = option(
        None, partial(parsers.whole_number, least=2, most=1 << 20), "N", "Compile a decoder with a cache for N tokens.",
        default_text="not a decoder", details="See [language models](../guides/language.md).",
    )
    prefill: int = option(1, parsers.whole_number, "N", "With `--context`, take a prompt N tokens at a time.")
    partition: Partition = choice(
        "time", Partition, "partition", "`npu` keeps on the NPU even the nodes that are quicker on the CPU.",
        details="See [partitioning](models.md#partitioning).",
    )
    exchange: Exchange = choice(
        "float", Exchange, "exchange", "The tensors that the application gives and gets, for the end-to-end time.",
        details="See [the host](host.md).",
    )


@dataclass(frozen=True)
class QuantizeSettings(OptionGroup):
    """Quantization."""

    precision: Precision = choice(
        "auto", Precision, "precision", "`auto` is INT8 where data shows that it is accurate, else BF16.",
        variable="VAISW_FE_PRECISION",
    )
    power_of_two_scales: bool = option(False, parsers.switch, "", "Keep scales to powers of two, as AMD's are.")
    unpack_weights: bool = option(
        False, parsers.switch, "", "Drop the scales of 4-bit and block weights, so that their layers can run in INT8.",
    )
    symmetric_io: bool = option(
        False, parsers.switch, "", "Give calibrated 8-bit inputs and outputs AMD's codes: int8, with no zero point.",
        details="A tensor with no negative values loses one bit.",
    )
    bf16_layers: tuple[str, ...] = option(
        (), parsers.texts, "NAME", "Run a layer or an ONNX node in BF16; `*` and `?` are wildcards.",
        name="bf16_layer", repeatable=True,
    )
    min_sqnr_db: float = option(
        DEFAULT_MIN_SQNR_DB, parsers.number, "DB", "The SQNR that `auto` and `mixed` aim at on every output.",
        name="min_sqnr", details="Any precision warns under it.",
    )
    mixed_selection: MixedSelection = choice(
        "sensitivity", MixedSelection, "selection", "How `mixed` chooses its BF16 layers.",
        details="The last two are AMD's rules.", variable="VAISW_FE_MIXEDSELECTION",
    )
    mixed_ratio: float | None = option(
        None, partial(parsers.number, least=0, most=1), "SHARE",
        "With `mixed`, run this last share of the MACs in BF16: 0 to 1.", variable="VAISW_FE_MIXEDRATIO",
    )

    @property
    def searches(self) -> bool:
        """Measurements choose the BF16 layers, not a rule."""
        by_rule = self.mixed_selection != "sensitivity" or self.mixed_ratio is not None
        return self.precision == "auto" or (self.precision == "mixed" and not by_rule)


@dataclass(frozen=True)
class CalibrationOptions(OptionGroup):
    """Calibration data."""

    calibration: parsers.Data | None = option(
        None, parsers.data, "DATA", "An .npz, an .npy or a folder of images, like the model's real inputs.",
        details="Without it, `int8` and `mixed` use noise, and warn: the timings hold, but the outputs do not.",
    )
    calibration_count: int | None = option(
        None, parsers.whole_number, "N", "Calibrate on at most the first N.",
        default_text="all", variable="VAISW_QUANTIZATION_NBIMAGES",
    )


@dataclass(frozen=True)
class ImageOptions(OptionGroup):
    """Folders of images."""

    image_size: tuple[int, int] | None = option(
        None, parsers.image_size, "HxW", "The size, for a model that leaves it open.",
        default_text="the input's, or the images' own if they share one",
    )
    image_mean: tuple[float, ...] | None = option(
        None, parsers.numbers, "R,G,B", "A float input gets (pixel / white - mean) / std.",
        default_text="as compiled, or 0", details="Give one number, or one for each channel in the model's order.",
    )
    image_std: tuple[float, ...] | None = option(
        None, parsers.numbers, "R,G,B", "The std in that formula.", default_text="as compiled, or 1",
    )
    channel_order: ChannelOrder | None = choice(
        None, ChannelOrder, "channel order", "The model's order of colours.", default_text="as compiled, or rgb",
    )
    image_fit: ImageFit | None = choice(
        None, ImageFit, "image fit", "For an image of other proportions.", default_text="as compiled, or stretch",
        details="`crop` keeps the centre, as classifiers expect; `letterbox` pads with grey (114), as detectors do.",
    )


@dataclass(frozen=True)
class SearchSettings(OptionGroup):
    """Placement."""

    strategy: str = option(
        "local_search", parsers.strategy, "NAME",
        f"{', '.join(BUILT_IN_STRATEGIES)}, one that a package adds, or your own as `FILE.py:FUNCTION`.",
        details="Your own may take [parameters](../guides/strategies.md#name-it). The variable takes only a name.",
        variable="VAISW_DEVICEMAPPER_FORCECLUSTERALGORITHM",
    )
    objective: Objective = choice(
        "latency", Objective, "objective", "`throughput` keeps weights in L2 from one inference to the next.",
        details="The times are then those of the steady state, with the first inference's beside them.",
    )
    effort: Effort = choice("normal", Effort, "effort", "How much work the search does.")
    seed: int = option(0, partial(parsers.whole_number, least=0), "N", "Seeds the search.")
    time_limit_s: float | None = option(
        None, partial(parsers.number, least=0), "S", "Stop the search after S seconds, with the best Plan so far.",
        name="time_limit", details="NPU subgraphs share the time by layer count.",
    )
    dp_size: int | None = option(
        None, parsers.whole_number, "N", "Pin how many samples run side by side.", default_text="the strategy chooses",
    )
    tp_size: int | None = option(
        None, parsers.whole_number, "M", "Pin how many units share a sample.", default_text="the strategy chooses",
    )


@dataclass(frozen=True)
class CodegenOptions(OptionGroup):
    """Code generation."""

    direct_nhwc: bool = option(
        True, parsers.switch, "", "Write outputs to DDR as NHWC, and not as NC8HW8.",
        details="That spares the host a reorder where the model gives them so.",
        variable="VAISW_RUNOPTIMIZATION_ENABLEBETTERGMIOFORNHWCFORMAT",
    )


@dataclass(frozen=True)
class FileOptions(OptionGroup):
    """Files of a single compile."""

    output: Path | None = option(
        None, parsers.path, "DIR", "The snapshot's folder: new, empty, or an earlier snapshot.",
        default_text="`snapshot.<ip>.<network>`", details="The network is the model file's stem.",
        other_flag="-o", variable="VAISW_SNAPSHOT_DIRECTORY",
    )
    plan: Path | None = option(
        None, parsers.path, "FILE", "Compile this Plan instead of searching.",
        details="The summary's strategy is then `plan`.",
    )
    save_plan: Path | None = option(None, parsers.path, "FILE", "Also write the Plan as JSON.")
    export_qdq: Path | None = option(
        None, parsers.path, "FILE.onnx", "Also write the quantized model as standard QDQ ONNX.",
        details="Past 1 GB, its weights go in `FILE.onnx.data`.",
    )
    dump: Path | None = option(
        None, parsers.path, "DIR", "Also write details.json and a CSV of the layers, for the analyzer.",
        details="The variable counts only with `VAISW_DEBUG_DUMPDEVICEGRAPH=FULL`, which alone means `analyzer_dump`.",
        variable="VAISW_DEBUG_DUMPDEVICEGRAPHDIRECTORY",
    )


# fmt: on


@dataclass(frozen=True)
class Options(
    FileOptions, CodegenOptions, SearchSettings, ImageOptions, CalibrationOptions, QuantizeSettings, ModelOptions
):
    """All the groups. A dataclass lists its last base's fields first."""

    def images(self, manifest: Manifest | None = None) -> "ImageSettings":
        """The image options that were given, each over what the snapshot of `manifest` records."""
        from mapper.io.data import ImageSettings

        if manifest and (stored := manifest.images):
            settings = replace(ImageSettings.recorded(stored), size=self.image_size)
        else:
            calibrates_on_images = isinstance(self.calibration, Path) and os.path.isdir(self.calibration)  # noqa: PTH112
            is_stated = calibrates_on_images or self.pixel_input
            settings = ImageSettings(
                self.image_size, origin="compile" if is_stated else "assumed", pixels=self.pixel_input
            )
        flags: dict[str, Any] = {
            "mean": self.image_mean,
            "std": self.image_std,
            "channel_order": self.channel_order,
            "fit": self.image_fit,
        }
        given = {name: value for name, value in flags.items() if value is not None}
        chosen = replace(settings, **given, origin="flags") if given else settings
        if manifest and chosen.coding != settings.coding:
            raise MapperError(
                "this snapshot takes pixels, and its first layer holds the image mean, std and channel order. "
                "Leave those flags out, or compile it again with them."
            )
        return chosen


OPTIONS: Final = Options.table()


def shared_options(*but: str) -> list[str]:
    """The names of the options that check, compare, plan and zoo share with compile, `but` for some."""
    return [name for name in OPTIONS if name not in (*FileOptions.table(), *but)]
