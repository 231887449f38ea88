#!/usr/bin/env python3
"""Times whole `mapper compile --precision int8` commands, each in a process of its own.

benchmark_compile.py models FOLDER [NAME ...]   each model, at the default effort
benchmark_compile.py peer MODEL PYTHON          against Stream, which PYTHON has installed
benchmark_compile.py vela MODEL TFLITE VELA     against Arm's Vela, on the same network
benchmark_compile.py scale                      ten times the depth, image area and batch
benchmark_compile.py auto MODEL ...             auto against int8, with NAME.calibration.npz
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser

from mapper.io.onnx_sessions import import_onnxruntime

_STREAM = """
import pathlib, sys, stream, stream.api
hardware = pathlib.Path(stream.__file__).parent / "inputs/examples/hardware/tpu_like_quad_core.yaml"
stream.api.evaluate_mapping(str(hardware), sys.argv[1], sys.argv[2])
"""
_VELA_OPTIONS = (
    "--accelerator-config=ethos-u65-512",
    "--config=Arm/vela.ini",
    "--system-config=Ethos_U65_High_End",
    "--memory-mode=Dedicated_Sram",
    "--arena-cache-size=393216",
)
_VELA_RUNS = 5
_BLOCKS, _SIDE, _BATCH = 16, 112, 19


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.wall_s:.1f} s, {self.cpu_s:.1f} s of CPU, {self.peak_mb:,.0f} MB"


def run(command: list[str], scratch: Path) -> Usage:
    started_s = time.perf_counter()
    with (scratch / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=scratch, stdout=log, stderr=log)
        _, status, used = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed:\n{(scratch / 'log').read_text()[-2000:]}")
    return Usage(time.perf_counter() - started_s, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)


def compile_model(model: Path, scratch: Path, *options: str) -> Usage:
    command = [sys.executable, "-m", "mapper", "compile", str(model.resolve()), "-o", "snapshot", "--precision", "int8"]
    return run([*command, *options], scratch)


def time_models(folder: Path, names: list[str], scratch: Path) -> None:
    for model in [folder / f"{name}.onnx" for name in names] or sorted(folder.glob("*.onnx")):
        shapes = []
        if (data := model.with_suffix(".calibration.npz")).exists():
            with np.load(data) as arrays:
                shapes = [f"--input-shape={name}={'x'.join(map(str, (1, *arrays[name].shape[1:])))}" for name in arrays]
        usage = compile_model(model, scratch, *shapes)
        size_bytes = sum(path.stat().st_size for path in folder.glob(f"{model.name}*"))
        print(f"{model.stem}: {usage}, {usage.peak_mb * 2**20 / size_bytes:.1f}x its files", flush=True)


def time_auto(models: list[Path], scratch: Path) -> None:
    for model in models:
        data = f"--calibration={model.with_suffix('.calibration.npz').resolve()}"
        int8, auto = (compile_model(model, scratch, data, f"--precision={each}") for each in ("int8", "auto"))
        print(f"{model.stem}: int8 {int8}; auto {auto}: {auto.cpu_s / int8.cpu_s:.2f}x the CPU time", flush=True)


def time_peer(model: Path, python: str, scratch: Path) -> None:
    """Stream needs a fixed batch and folded BatchNorms, which onnxruntime's basic level gives."""
    fixed = onnx.load(model)
    for value in (*fixed.graph.input, *fixed.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(scratch / "folded.onnx")
    onnxruntime.InferenceSession(fixed.SerializeToString(), options)
    ours = compile_model(model, scratch)
    print(f"mapper: {ours}", flush=True)
    theirs = run([python, "-c", _STREAM, options.optimized_model_filepath, str(scratch / "stream")], scratch)
    print(f"Stream: {theirs}")
    print(f"mapper is {theirs.wall_s / ours.wall_s:.0f}x faster, {theirs.cpu_s / ours.cpu_s:.0f}x by CPU time")


def time_vela(model: Path, tflite: Path, vela: str, scratch: Path) -> None:
    """In turns, so that both meet the same load. Vela's input is quantized already."""
    ratios = []
    for _ in range(_VELA_RUNS):
        ours = compile_model(model, scratch, "--ip=VE2802_NPU_IP_O16_A080_M3")
        theirs = run([vela, str(tflite.resolve()), *_VELA_OPTIONS], scratch)
        print(f"mapper: {ours}; Vela: {theirs}", flush=True)
        ratios.append(ours.wall_s / theirs.wall_s)
    print(f"mapper takes {statistics.median(ratios):.2f}x Vela's time, at the median")


def residual_network(blocks: int, side: int, path: Path) -> Path:
    """Bottleneck blocks of three layers, whose widths vary so that few layers are alike."""
    generator = np.random.default_rng(0)
    lines, shapes = ["x0 = Conv<pads=[1,1,1,1], strides=[2,2]>(x, stem)"], {"stem": (128, 3, 3, 3)}
    for at in range(blocks):
        inner = 8 * int(generator.integers(3, 20))
        lines.append(f"a{at} = Conv(x{at}, p{at}) b{at} = Relu(a{at}) c{at} = Conv<pads=[1,1,1,1]>(b{at}, q{at})")
        lines.append(f"d{at} = Relu(c{at}) e{at} = Conv(d{at}, r{at}) x{at + 1} = Add(e{at}, x{at})")
        shapes |= {f"p{at}": (inner, 128, 1, 1), f"q{at}": (inner, inner, 3, 3), f"r{at}": (128, inner, 1, 1)}
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> net (float[N,3,{side},{side}] x) => (float[N,128,1,1] y) '
        f"{{ {' '.join(lines)} y = GlobalAveragePool(x{blocks}) }}"
    )
    for name, shape in shapes.items():
        values = generator.standard_normal(shape, np.float32) / np.float32(2 * math.sqrt(math.prod(shape[1:])))
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path


def time_scale(scratch: Path) -> None:
    usual = residual_network(_BLOCKS, _SIDE, scratch / "usual.onnx")
    deep = residual_network(10 * _BLOCKS, _SIDE, scratch / "deep.onnx")
    large = residual_network(_BLOCKS, round(_SIDE * math.sqrt(10)), scratch / "large.onnx")
    alone = compile_model(usual, scratch)
    batched = compile_model(usual, scratch, f"--batch={_BATCH}")
    print(f"{3 * _BLOCKS + 2} layers: {alone}\nat batch {_BATCH}: {batched}", flush=True)
    cases = (
        ("depth", deep, (), alone),
        ("image area", large, (), alone),
        ("batch", usual, (f"--batch={10 * _BATCH}",), batched),
    )
    for name, model, options, base in cases:
        usage = compile_model(model, scratch, *options)
        ratios = f"{usage.cpu_s / base.cpu_s:.1f}x the CPU time, {usage.peak_mb / base.peak_mb:.1f}x the memory"
        print(f"ten times the {name}: {usage}: {ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    models, peer = commands.add_parser("models"), commands.add_parser("peer")
    commands.add_parser("scale")
    commands.add_parser("auto").add_argument("models", type=Path, nargs="+")
    models.add_argument("folder", type=Path)
    models.add_argument("names", nargs="*")
    peer.add_argument("model", type=Path)
    peer.add_argument("python", type=os.path.abspath)
    vela = commands.add_parser("vela")
    vela.add_argument("model", type=Path)
    vela.add_argument("tflite", type=Path)
    vela.add_argument("vela", type=os.path.abspath)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.command == "models":
            time_models(arguments.folder, arguments.names, Path(scratch))
        elif arguments.command == "auto":
            time_auto(arguments.models, Path(scratch))
        elif arguments.command == "peer":
            time_peer(arguments.model, arguments.python, Path(scratch))
        elif arguments.command == "vela":
            time_vela(arguments.model, arguments.tflite, arguments.vela, Path(scratch))
        else:
            time_scale(Path(scratch))


if __name__ == "__main__":
    main()
