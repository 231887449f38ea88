import re
from pathlib import Path

import msgspec
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from mapper import MapperError
from mapper.machine.simulator import timing_model
from mapper.target import DEFAULT_IP, listed_targets, load_device, resolve_target
from mapper.target.devices import DATA_DIRECTORY, DEVICE_NAMES
from mapper.target.kernel_cycles import peak_macs_per_cycle
from snapshot_format.target import ControlCosts, Profile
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
    assert len({target.ip for target in targets}) == 22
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
        ("PHOENIX_NPU_IP_O00_A016_M1", 0, 4, 8, 4),
        ("PHOENIX_NPU_IP_O00_A004_M1", 0, 1, 2, 1),
        ("STRIX_NPU_IP_O00_A032_M1", 0, 8, 16, 2),
    ],
)
def test_the_name_gives_the_columns_and_the_offset_the_channels(name, first, columns, channels, batch):
    target = resolve_target(name)
    assert (target.first_column, target.columns) == (first, columns)
    assert (len(target.ddr_channels), target.native_batch) == (channels, batch)


@pytest.mark.parametrize(
    ("name", "fitted", "profile"),
    [
        *((name, "VE2802", "vitis-ai") for name in ("VE2602", "VE2302", "VE2202")),
        ("STRIX", "PHOENIX", "ryzen-ai"),
    ],
)
def test_a_device_without_timings_borrows_a_profile_and_is_extrapolated(name, fitted, profile):
    device = load_device(name).device
    assert device.profile == load_device(fitted).device.profile
    assert device.profile.name == profile
    assert device.is_extrapolated


@pytest.mark.parametrize(("name", "peak_tops"), [("PHOENIX", 14.7), ("STRIX", 59.0)])
def test_a_laptop_has_its_peak_and_one_controller(name, peak_tops):
    target = listed_targets(name)[0]
    macs_per_ms = target.columns * peak_macs_per_cycle(target.device) / target.milliseconds(1)
    assert 2 * macs_per_ms / 1e9 == pytest.approx(peak_tops, abs=0.05)
    assert target.controllers == (tuple(range(target.columns)),)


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
    path, built_in = tmp_path / "whole.toml", load_device("ve2802")
    path.write_text(tomli_w.dumps(msgspec.to_builtins(built_in.device) | {"ips": built_in.ips}))
    assert load_device(path) == built_in


def test_a_whole_device_without_a_profile_is_bare_silicon(tmp_path):
    path = tmp_path / "whole.toml"
    path.write_text((DATA_DIRECTORY / "ve2802.toml").read_text())
    assert load_device(path).device.profile == Profile()


def own_device(folder, tables):
    path = folder / "mine.toml"
    path.write_text(f"{OWN_DEVICE}{tables}\n")
    return load_device(path).device


def test_a_profile_table_changes_only_what_it_gives(tmp_path):
    device, base = own_device(tmp_path, "efficiency = 0.25\n[profile]\nspill_passes = 2"), load_device("VE2302").device
    assert (device.profile, device.ddr.efficiency) == (replace(base.profile, spill_passes=2), 0.25)


@pytest.mark.parametrize("spell", [str.lower, str.upper, str.title, lambda text: text.replace("_", "-")])
def test_an_old_fit_table_gives_its_three_values(tmp_path, spell):
    fit = "[fit]\nkernel_efficiency = 0.45\nlayer_overhead_cycles = 1234\nddr_efficiency = 0.35"
    device = own_device(tmp_path, spell(fit))
    assert (device.profile.kernel_efficiency, device.profile.layer_overhead_cycles) == (0.45, 1234)
    assert (device.profile.name, device.ddr.efficiency, device.ddr.memory_gb_s) == ("fit", 0.35, 12.8)


def test_an_old_fit_table_leaves_the_keys_that_it_lacks_to_the_base(tmp_path):
    device, base = own_device(tmp_path, "[fit]\nkernel_efficiency = 0.45"), load_device("VE2302").device
    assert device.profile.layer_overhead_cycles == base.profile.layer_overhead_cycles
    assert device.ddr.efficiency == base.ddr.efficiency


def test_the_new_keys_win_over_an_old_fit_table(tmp_path):
    new = "efficiency = 0.25\n[profile]\nkernel_efficiency = 0.9"
    device = own_device(tmp_path, f"{new}\n[fit]\nkernel_efficiency = 0.45\nddr_efficiency = 0.35")
    assert (device.profile.kernel_efficiency, device.ddr.efficiency) == (0.9, 0.25)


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
        ("12.8", "12.8\nefficiency = 1.5", "ddr.efficiency"),
        ("12.8", "12.8\n[profile]\nspill_passes = -1", "profile.spill_passes"),
        ("12.8", "12.8\n[fit]\nkernel_efficiency = 0", "kernel_efficiency"),
        ("12.8", "12.8\n[fit]\nddr_eficiency = 0.5", "unknown key 'fit.ddr_eficiency'. Did you mean ddr_efficiency"),
        ("= 12\n", "= 12\nfit = 3\n", "fit"),
        ("12.8", "12.8\n[core]\nload_bytes = 0", "core.load_bytes"),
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


@pytest.mark.parametrize(("keys", "load_bytes"), [("store_bytes = 16", 64), ("load_bytes = 16", 16)])
def test_load_bytes_is_the_bases_unless_it_is_given(tmp_path, keys, load_bytes):
    assert own_device(tmp_path, f"[core]\n{keys}").core.load_bytes == load_bytes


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
    assert (old.core, old.overheads, old.control) == (built_in.core, built_in.overheads, ControlCosts())
    assert old.ddr == replace(built_in.ddr, efficiency=0.6)
    assert old.profile == Profile(name="fit", kernel_efficiency=0.7, layer_overhead_cycles=8750)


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


def test_each_device_has_one_timing_model_of_its_own():
    """tests/machine/test_timing_revision.py ties the first half of the name to the simulator's times."""
    models = [{timing_model(target) for target in listed_targets(name)} for name in DEVICE_NAMES]
    assert all(len(each) == 1 for each in models)
    assert len(set.union(*models)) == len(DEVICE_NAMES)
