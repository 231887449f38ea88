"""Loads the model with the shapes and the states that the options give it."""

from dataclasses import replace
from pathlib import Path

import onnx

from mapper.errors import MapperError
from mapper.frontend import DecoderStep, Model, load_model, with_pixel_inputs
from mapper.io.data import data_shapes
from mapper.options import Options
from mapper.progress import Progress

Source = Path | onnx.ModelProto


def load(source: Source, options: Options, progress: Progress) -> Model:
    if options.prefill > 1 and (options.context is None or options.prefill >= options.context):
        raise MapperError(f"--prefill is {options.prefill}. Give a --context that is larger.")
    progress.step("Reading the model")
    model = _load(source, options, 1)
    _warn_of_unmasked_caches(model, progress)
    return replace(model, prefill=_load(source, options, options.prefill)) if options.prefill > 1 else model


def _load(source: Source, options: Options, tokens: int) -> Model:
    model = load_model(
        source,
        input_shapes=options.input_shape,
        input_values=options.input_value,
        data_shapes=data_shapes(options.calibration, options.images()),
        states={name.strip(): output.strip() for name, _, output in (each.partition("=") for each in options.states)},
        step=None if options.context is None else DecoderStep(options.context, tokens),
    )
    if coding := options.images().coding:
        model = with_pixel_inputs(model, coding)
    # A file's name need not be valid Unicode, and JSON must be.
    return replace(model, name=model.name.encode(errors="replace").decode())


def _warn_of_unmasked_caches(model: Model, progress: Progress) -> None:
    shapes = {each.name: each.known_shape or () for each in (*model.inputs, *model.outputs)}
    names = {state.input for state in model.states}
    lengths = {size for each in model.inputs if each.name not in names for size in each.shape[-1:]}
    for state in (each for each in model.states if each.kind == "appended" and len(shapes[each.input]) > 3):
        rows, added = (shapes[name or ""][state.axis] for name in (state.input, state.update))
        if rows + added not in lengths:
            progress.warn(
                f"no input is {rows + added} long, as a mask for the state {state.input!r} would be. So the model "
                f"always sees {rows} past tokens, which are zeros at first. Export it with a mask and positions."
            )
            return
