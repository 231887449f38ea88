"""A decoder's figures: tokens a second, the limit that DDR sets on them, and the time to the first token."""

from mapper.report.compiled import Compiled
from mapper.report.host_summary import host_summary
from mapper.target.dma import ddr_bytes_per_cycle
from snapshot_format.constants import block_size_bytes
from snapshot_format.manifest import NpuStep
from snapshot_format.numbers import CHANNELS
from snapshot_format.summary import Decoding


def decoding(compiled: Compiled) -> Decoding | None:
    network, target = compiled.quantized.network, compiled.target
    if network.decoder is None or not compiled.mapped:
        return None
    states = {state.input for state in network.states}
    ports = (port for step in compiled.steps if isinstance(step, NpuStep) for port in step.inputs)
    cache_bytes = sum(port.size_bytes * compiled.mapped[0].program.samples for port in ports if port.value in states)
    layers = (layer.spec for each in compiled.mapped for layer in each.program.layers)
    weight_bytes = sum(block_size_bytes(layer, layer.shape[CHANNELS]) for layer in layers)
    prefill = compiled.prefill or compiled
    tokens = next(
        each.shape[-1] for each in prefill.lowered.inputs if each.name == network.decoder.tokens and each.shape
    )
    calls = max(network.decoder.context // 2 // tokens, 1)
    return Decoding(
        context=network.decoder.context,
        token_ms=_call_ms(compiled),
        weight_bytes=weight_bytes,
        cache_bytes=cache_bytes,
        ddr_limit_ms=target.milliseconds((weight_bytes + cache_bytes) / min(ddr_bytes_per_cycle(target))),
        prefill_tokens=tokens,
        prefill_ms=_call_ms(prefill),
        prompt_tokens=calls * tokens,
        first_token_ms=calls * _call_ms(prefill),
    )


def _call_ms(compiled: Compiled) -> float:
    on_npu = compiled.target.milliseconds(sum(each.timeline.cycles for each in compiled.mapped))
    return on_npu + host_summary(compiled).times[compiled.exchange].total_ms
