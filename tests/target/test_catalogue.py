import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapper import MapperError
from mapper.machine.simulator import timing_model
from mapper.target import DEFAULT_IP, listed_targets, load_device, resolve_target
from mapper.target.devices import DATA_DIRECTORY
from snapshot_format.validate.target import target_fault
from tests.small_models import DIGITS, ROOT

OWN_DEVICE = """\
base = "VE2302"
name = "MINE"
columns = 12
ips = ["O02_A008_M1", "O00_A024_M1"]

[ddr]
memory_gb_s = 12.8
"""


def test_every_listed_ip_resolves_by_its_name_in_any_case():
    targets = listed_targets()
    assert len({target.ip for target in targets}) == 18
    for target in targets:
        assert resolve_target(target.ip.lower()) == resolve_target(target.ip.upper()) == target


@pytest.mark.parametrize(
    ("name", "first", "columns", "channels", "batch"),
    [
        (DEFAULT_IP, 0, 38, 24, 19),
        ("VE2802_NPU_IP_O16_A080_M3", 16, 10, 4, 5),
        ("VE2802_NPU_IP_O0_A080_M3", 0, 10, 8, 5),
        ("VE2202_NPU_IP_O05_A024_M1", 5, 12, 8, 6),
        ("ve2-xc2ve3858", 0, 24, 48, 6),
    ],
)
def test_the_name_gives_the_columns_and_the_offset_the_channels(name, first, columns, channels, batch):
    target = resolve_target(name)
    assert (target.first_column, target.columns) == (first, columns)
    assert (len(target.ddr_channels), target.native_batch) == (channels, batch)


def test_every_device_shares_the_fitted_constants():
    assert len({target.device.fit for target in listed_targets()}) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("VE2802_NPU_IP_016_A080_M3", "Did you mean VE2802_NPU_IP_O16_A080_M3"),
        ("O24_A112_M3", "Did you mean VE2802_NPU_IP_O24_A112_M3"),
        ("VE2802_NPU_IP_O32_A080_M3", "columns 32 to 41, past the edge"),
        ("VE2802_NPU_IP_O16_A032_M3", "none of its columns 16 to 19 reaches DDR"),
        ("VE2802_NPU_IP_O00_A081_M3", "not whole columns of 8"),
        ("VE2802_NPU_IP_O00_A000_M3", "not whole columns"),
        ("VE2302_NPU_IP_O00_A032_M3", "3 DDR memories"),
        ("XC2VE3858_NPU_IP_O02_A016_M1", "not a multiple of 4"),
        ("VC1902_NPU_IP_O00_A320_M3", "VC1902 is another architecture"),
        ("vr1602_npu_ip_o00_a064_m1", "VR1602 is another architecture"),
        ("ZU9EG", "ZU9EG is another architecture"),
        ("absent.toml", "cannot read absent.toml"),
    ],
)
def test_a_refusal_names_the_cause_and_offers_an_ip_that_works(name, message):
    with pytest.raises(MapperError, match=message) as refusal:
        resolve_target(name)
    for offered in re.findall(r"(?:mean|fits is) (\w+)", str(refusal.value)):
        assert resolve_target(offered).ip == offered


def test_an_own_device_starts_from_a_built_in_one(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(OWN_DEVICE)
    target = resolve_target(path)
    assert (target.ip, target.first_column, target.columns) == ("MINE_NPU_IP_O02_A008_M1", 2, 4)
    assert target.device.ddr.memory_gb_s == 12.8
    assert target.device.ddr.columns == (2, 3, 6, 7, 10, 11)
    assert resolve_target(f"{path}:O06_A012_M1").first_column == 6
    assert len(listed_targets(path)) == 2


def test_an_own_device_may_give_every_key(tmp_path):
    path = tmp_path / "whole.toml"
    text = (DATA_DIRECTORY / "ve2802.toml").read_text() + "\n[fit]\n" + (DATA_DIRECTORY / "fit.toml").read_text()
    path.write_text(text)
    assert load_device(path) == load_device("ve2802")


@pytest.mark.parametrize(
    "saved",
    [
        OWN_DEVICE.encode("utf-8-sig"),
        OWN_DEVICE.encode("utf-16"),
        OWN_DEVICE.replace("\n", "\r\n\r\n").encode(),
        OWN_DEVICE.upper().encode(),
    ],
)
def test_a_device_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "plain.toml").write_text(OWN_DEVICE)
    (tmp_path / "saved.TOML").write_bytes(saved)
    assert resolve_target(tmp_path / "saved.TOML") == resolve_target(tmp_path / "plain.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("columns", "colums", "unknown key 'colums'. Did you mean columns"),
        ("memory_gb_s", "memory_gbs", "unknown key 'ddr.memory_gbs'. Did you mean memory_gb_s"),
        ("VE2302", "VE2303", "Did you mean VE2302"),
        ("12.8", "-1", "ddr.memory_gb_s"),
        ("12.8", "12.8\n[memory_dma]\nmax_length_words = 255", "must cover memory_tile_bytes"),
        ("12.8", "12.8\naccess_bytes = 30", "ddr.access_bytes is 30, and must be a multiple of 4"),
        ("12.8", "12.8\naccess_bytes = 1000000000", "ddr.access_bytes is 1000000000"),
        ("12.8", "12.8\n[control]\nwrite_cycles = 1e30", "control.write_cycles"),
        ("12.8", "12.8\n[control]\ntoken_cycles = -1", "control.token_cycles"),
        ("12.8", '12.8\n[control]\ncontrollers = "columns"', "Did you mean column"),
        ("12.8", "12.8\n[control]\ncontrollers = 4", "Choose from: column, ddr_column, one"),
        ("12.8", "12.8;", "line 7"),
        ("= 12\n", "= 8\n", "ddr.columns"),
        ("= 12\n", "= 1000000\n", "columns is 1000000"),
        ('name = "MINE"\n', "", "name"),
        ("MINE", "../up", "letters, digits or hyphens"),
    ],
)
def test_a_faulty_device_names_the_key(tmp_path, old, new, message):
    path = tmp_path / "mine.toml"
    path.write_text(OWN_DEVICE.replace(old, new))
    with pytest.raises(MapperError, match=message):
        resolve_target(path)


_WHOLE = (DATA_DIRECTORY / "ve2802.toml").read_text().replace("\nname =", '\nbase = "VE2802"\nname =').splitlines()
_ODD_VALUES = ["0", "-1", "1", "1e400", "nan", "1.5", "99999999999999999999", '""', '"x"', "[]", "[0]", "{}", "true"]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.integers(0, len(_WHOLE) - 1), st.sampled_from(_ODD_VALUES) | st.text(max_size=6), st.booleans())
def test_a_damaged_device_gives_a_sound_target_or_a_clear_error(tmp_path_factory, line, value, keeps_key):
    lines = list(_WHOLE)
    lines[line] = f"{lines[line].partition('=')[0]}= {value}" if keeps_key else value
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    path.write_text("\n".join(lines), encoding="utf-8")
    try:
        target = resolve_target(path)
    except MapperError as error:
        assert "damaged.toml" in str(error) or "IP" in str(error)
    else:
        assert target_fault(target) is None


@pytest.mark.parametrize(
    ("core", "same_as"),
    [("", "load_bytes = 64"), ("store_bytes = 16", "store_bytes = 16\nload_bytes = 64")],
)
def test_leaving_load_bytes_out_changes_no_device(tmp_path, core, same_as):
    for name, keys in (("new", core), ("old", same_as)):
        (tmp_path / f"{name}.toml").write_text(f"{OWN_DEVICE}\n[core]\n{keys}\n")
    assert load_device(tmp_path / "new.toml") == load_device(tmp_path / "old.toml")


@pytest.mark.parametrize(("layout", "controllers"), [("Column", 12), ("DDR-column", 6), ("one", 1)])
def test_a_control_table_changes_only_what_it_gives(tmp_path, layout, controllers):
    path = tmp_path / "mine.toml"
    path.write_text(f'{OWN_DEVICE}\n[control]\ncontrollers = "{layout}"\nwrite_cycles = 90\n')
    target = resolve_target(f"{path}:O00_A024_M1")
    assert len(target.controllers) == controllers
    assert target.device.control.cycles(8) == pytest.approx(90 + 8 * 3.3)


def test_gen_2_has_a_controller_in_each_column():
    target = resolve_target("ve2-xc2ve3858")
    assert (len(target.controllers), target.device.control.descriptor_words) == (target.columns, 9)


def test_a_whole_device_of_format_1_gets_the_default_costs():
    old, built_in = load_device(ROOT / "tests/released/whole_device.toml").device, load_device("VE2802").device
    assert (old.control, old.ddr, old.overheads) == (built_in.control, built_in.ddr, built_in.overheads)


@pytest.mark.parametrize(
    "command",
    [
        ("ips", "--device", "old.toml"),
        ("check", DIGITS, "--ip", "old.toml"),
        ("compile", DIGITS, "--ip", "old.toml", "--strategy", "data_parallel"),
    ],
)
def test_a_retired_key_has_no_effect_and_gets_one_warning(cli, command):
    Path("old.toml").write_text(f"{OWN_DEVICE}\n[Overheads]\nKernel-Call-Cycles = 5\nddr_read_cycles = 7\n")
    Path("new.toml").write_text(f"{OWN_DEVICE}\n[overheads]\nddr_read_cycles = 7\n")
    assert load_device("old.toml") == load_device("new.toml")
    (warning,) = [line for line in cli(*command).err.splitlines() if "no effect" in line]
    assert "old.toml: Overheads.Kernel-Call-Cycles" in warning and "[control]" in warning
    assert not cli("ips", "--device", "new.toml").err


def test_the_built_in_devices_keep_their_timing_models():
    """Zoo baselines are compared only under the same id, so one changes only with the times."""
    released = {"1-0eaac21d", "1-47263bec", "1-67975097", "1-6d69d6ce", "1-b9f781ed"}
    assert {timing_model(target) for target in listed_targets()} == released
