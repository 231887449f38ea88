"""A range widens with what a program leans on, and with what its device lacks."""

import math

import pytest
from msgspec.structs import replace

import mapper
from mapper.report.latency_range import latency_range
from mapper.target import listed_targets, load_device
from snapshot_format.target import Evidence, Leanings
from tests.small_models import A304, DIGITS, from_text

FITTED = Leanings(control=0.1, overheads=0.3)
DEVICE = replace(
    load_device("VE2802").device, evidence=Evidence(device="VE2802", timings=5, error_factor=1.25, leanings=FITTED)
)


def test_a_program_like_the_fitted_ones_gets_the_left_out_error_alone():
    low, high, reason = latency_range(2.0, FITTED, DEVICE)
    assert (low, high) == pytest.approx((1.6, 2.5))
    assert reason == "A fit to 5 timings can miss another network by 25%."


def test_control_beyond_the_fit_widens_it_mostly_upwards():
    low, high, reason = latency_range(1.0, replace(FITTED, control=0.4), DEVICE)
    assert math.log(high) == pytest.approx(math.hypot(math.log(1.25), math.log((1 + 0.4 * 4) / (1 + 0.1 * 4))))
    assert -math.log(low) == pytest.approx(math.hypot(math.log(1.25), math.log((1 - 0.4 * 0.8) / (1 - 0.1 * 0.8))))
    assert "40% of this time hangs on control, against 10% in the fit" in reason


def test_another_device_is_extrapolated():
    _, high, reason = latency_range(1.0, FITTED, replace(DEVICE, name="MINE"))
    assert math.log(high) == pytest.approx(math.hypot(math.log(1.25), math.log(1.3)))
    assert reason.startswith("MINE has no fit of its own, and is extrapolated from VE2802")


def test_only_the_timed_devices_pass_for_fitted():
    fitted = {target.device.name for target in listed_targets() if not target.device.is_extrapolated}
    assert fitted == {"VE2802", "PHOENIX", "XC2VE3858"}


@pytest.mark.parametrize(("precision", "words"), [("int8", "depthwise kernels"), ("bf16", "BF16 kernels")])
def test_a_compile_names_the_kernels_that_no_timing_had(tmp_path, precision, words):
    text = "net (float[1,32,56,56] x) => (float[1,32,56,56] y) { y = Conv<group=32, pads=[7,7,7,7]>(x, w) }"
    model = from_text(text, w=(32, 1, 15, 15))
    summary = mapper.compile(model, ip=A304, output=tmp_path / "s", precision=precision, strategy="data_parallel")
    low, high = summary["latency_range_ms"]
    assert low < summary["latency_ms"] / 1.5 < summary["latency_ms"] * 1.5 < high
    assert words in summary["latency_range_reason"]


def test_ranges_differ_between_programs(tmp_path):
    def width(**options):
        low, high = mapper.compile(DIGITS, ip=A304, output=tmp_path / "s", **options)["latency_range_ms"]
        return high / low

    assert width(strategy="tensor_parallel") != pytest.approx(width(strategy="data_parallel"), rel=0.02)


def test_a_changed_device_does_not_pass_for_fitted_under_its_bases_name(tmp_path):
    (tmp_path / "slow.toml").write_text('base = "PHOENIX"\nname = "PHOENIX"\nclock_mhz = 800\n')
    reason = latency_range(1.0, FITTED, load_device(tmp_path / "slow.toml").device).reason
    assert "extrapolated from the built-in PHOENIX" in reason
