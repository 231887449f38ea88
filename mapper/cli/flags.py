"""The flags that commands share, and how they combine with variables and vaisw.ini."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Final

import typer

from mapper.cli.console import ConsoleProgress
from mapper.compiler.options import Options
from mapper.io import environment
from mapper.io.environment import Setting
from mapper.io.user_files import choose
from mapper.progress import Progress
from mapper.target import DEFAULT_IP

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.", show_default=False)]
SnapshotArgument = Annotated[Path, typer.Argument(metavar="SNAPSHOT", help="A snapshot's folder.", show_default=False)]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]

MODEL_FLAGS: Final = ("input_shape",)
IMAGE_FLAGS: Final = ("image_size", "image_mean", "image_std", "channel_order", "image_fit")
QUANTIZE_FLAGS: Final = (
    *("precision", "calibration", "calibration_count", "power_of_two_scales"),
    *("bf16_layer", "min_sqnr", "mixed_selection", "mixed_ratio"),
)
SEARCH_FLAGS: Final = ("effort", "seed", "time_limit", "direct_nhwc")

STANDARD_OUTPUT: Final = Path("-")

_DEFAULT_DUMP: Final = "analyzer_dump"


def _flag(names: str, metavar: str, text: str, kind: object = str) -> Any:
    option = typer.Option(*names.split(), metavar=metavar or None, help=text, show_default=False)
    return Annotated[kind | None, option]  # type: ignore[operator]


_FLAGS: Final[Mapping[str, Any]] = {
    "ip": _flag("--ip", "NAME", f"An IP (see `mapper ips`), or a device's .toml file. Default: {DEFAULT_IP}."),
    "output": _flag("-o --output", "DIR", "The snapshot's folder. Default: snapshot.<ip>.<network>."),
    "batch": _flag("--batch", "N|native", "Samples a batch; native is one a unit. Default: the model's, else 1."),
    "input_shape": _flag("--input-shape", "NAME=1x3x224x224", "Fix an input's shape. Repeatable.", list[str]),
    "precision": _flag("--precision", "auto|int8|bf16|mixed", "Default: auto, which is BF16 without data."),
    "calibration": _flag("--calibration", "DATA", "An .npz, an .npy or a folder of images, for INT8's scales."),
    "calibration_count": _flag("--calibration-count", "N", "Calibrate on at most the first N."),
    "power_of_two_scales": _flag("--power-of-two-scales", "", "Keep scales to powers of two, as AMD's are.", bool),
    "bf16_layer": _flag("--bf16-layer", "NAME", "Run a layer or node in BF16; * is a wildcard. Repeatable.", list[str]),
    "min_sqnr": _flag("--min-sqnr", "DB", "What auto and mixed must reach on every output. Default: 25."),
    "mixed_selection": _flag("--mixed-selection", "RULE", "sensitivity (the default), before_last_conv or tail."),
    "mixed_ratio": _flag("--mixed-ratio", "SHARE", "With mixed, run this last share of the MACs in BF16: 0 to 1."),
    "image_size": _flag("--image-size", "HxW", "Resize images to this. Default: the input's size."),
    "image_mean": _flag("--image-mean", "R,G,B", "A value is (pixel / 255 - mean) / std. Default: as compiled, or 0."),
    "image_std": _flag("--image-std", "R,G,B", "Default: as compiled, or 1."),
    "channel_order": _flag("--channel-order", "rgb|bgr", "The model's order of colours. Default: as compiled, or rgb."),
    "image_fit": _flag(
        "--image-fit", "stretch|crop|letterbox", "For an image of other proportions. Default: as compiled, or stretch."
    ),
    "strategy": _flag(
        "--strategy", "NAME", "local_search (the default), data_parallel, tensor_parallel, pipeline, greedy or exact."
    ),
    "effort": _flag("--effort", "fast|normal|max", "How much work the search does. Default: normal."),
    "seed": _flag("--seed", "N", "Seeds the search. Default: 0."),
    "time_limit": _flag("--time-limit", "S", "Stop the search after S seconds, with the best Plan so far."),
    "dp_size": _flag("--dp-size", "N", "Pin how many samples run side by side."),
    "tp_size": _flag("--tp-size", "M", "Pin how many units share a sample."),
    "plan": _flag("--plan", "FILE", "Compile this Plan instead of searching."),
    "direct_nhwc": _flag("--direct-nhwc/--no-direct-nhwc", "", "Write outputs to DDR as NHWC. Default: on.", bool),
    "save_plan": _flag("--save-plan", "FILE", "Also write the Plan as JSON."),
    "export_qdq": _flag("--export-qdq", "FILE.onnx", "Also write the quantized model as QDQ ONNX."),
    "dump": _flag("--dump", "DIR", "Also write details.json and a CSV of the layers, for the analyzer."),
}
ALL_FLAGS: Final = tuple(_FLAGS)


def takes_options(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the flags of these Options fields, in place of its `options` parameter.

    A flag beats its variable, and a variable beats vaisw.ini.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_options(**arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in names}
            command(options=resolve_options(flags, ConsoleProgress()), **arguments)

        keyword = inspect.Parameter.KEYWORD_ONLY
        own = [each.replace(kind=keyword) for each in inspect.signature(command).parameters.values()]
        added = [inspect.Parameter(name, keyword, default=None, annotation=_FLAGS[name]) for name in names]
        place = [each.name for each in own].index("options")
        parameters = [*own[:place], *added, *own[place + 1 :]]
        with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_options.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_options

    return decorate


def resolve_options(flags: Mapping[str, object], progress: Progress | None = None) -> Options:
    """Options from flags by field name. Where one is None, its variable is read.

    A command passes `progress` once, so that each warning about vaisw.ini is given once.
    """
    settings = environment.read_settings(progress or Progress())
    values: dict[str, object] = {}
    origins: dict[str, str] = {}
    for name, value in flags.items():
        if value is not None and value != []:
            values[name], origins[name] = value, "--" + name.replace("_", "-")
        elif setting := _setting(name, settings):
            values[name], origins[name] = setting.text, setting.origin
    options = Options().with_values(values, origins)
    is_amds_mixed = options.precision == "mixed" and flags.get("precision") is None
    if is_amds_mixed and values.keys().isdisjoint(("mixed_selection", "mixed_ratio", "min_sqnr")):
        return replace(options, mixed_selection="before_last_conv")  # What the variable alone means to AMD.
    return options


def _setting(option: str, settings: Mapping[str, Setting]) -> Setting | None:
    if option != "dump":
        return settings.get(environment.OPTION_VARIABLES.get(option, ""))
    switch = settings.get(environment.DUMP)
    if switch is None or choose(switch.text, ("FULL", "NONE", "OFF"), f"value of {switch.origin}:") != "FULL":
        return None
    return settings.get(environment.DUMP_DIRECTORY, Setting(_DEFAULT_DUMP, switch.origin))
