"""`mapper calibrate`, on times made by a device whose constants are known."""

import random
import tomllib
from pathlib import Path

import onnx
import pytest

import mapper
from mapper.target import load_device
from tests.small_models import from_text

IP = "O00_A016_M1"
TRUTH = {"profile.kernel_efficiency": 0.55, "profile.layer_overhead_cycles": 15_000}


def convolutions(layers, channels, side, window):
    shape, pads = f"float[1,{channels},{side},{side}]", ",".join([str(window // 2)] * 4)
    nodes = " ".join(f"x{at + 1} = Conv<pads=[{pads}]>(x{at}, w{at})" for at in range(layers))
    weights = {f"w{at}": (channels, channels, window, window) for at in range(layers)}
    return from_text(f"net ({shape} x0) => ({shape} x{layers}) {{ {nodes} }}", **weights)


NETWORKS = {
    "deep": (12, 8, 4, 1), "deeper": (20, 8, 6, 1), "heavy": (1, 64, 32, 5), "heavier": (2, 96, 24, 3),
    "both": (6, 32, 16, 3), "light": (4, 16, 12, 3),
}  # fmt: skip


def latency_ms(folder, name, ip):
    options = {"precision": "int8", "strategy": "data_parallel", "batch": 1}
    return mapper.compile(folder / f"{name}.onnx", ip=str(ip), output=folder / "snapshot", **options)["latency_ms"]


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """The networks, and each one's time on the true device."""
    folder = tmp_path_factory.mktemp("board")
    profile = "\n".join(f"{key.partition('.')[2]} = {value}" for key, value in TRUTH.items())
    (folder / "true.toml").write_text(f'base = "VE2302"\nname = "TRUE"\nips = ["{IP}"]\n[profile]\n{profile}\n')
    for name, shape in NETWORKS.items():
        onnx.save(convolutions(*shape), folder / f"{name}.onnx")
    return folder, {name: latency_ms(folder, name, folder / "true.toml") for name in NETWORKS}


def write_table(times_ms, ip=f"VE2302_NPU_IP_{IP}"):
    Path("t.csv").write_text("model,ip,batch,ms\n" + "".join(f"{name},{ip},1,{ms}\n" for name, ms in times_ms.items()))


@pytest.mark.parametrize("seed", range(3))
def test_it_recovers_the_constants_that_the_rows_fix_and_leaves_the_others(cli, board, seed):
    (folder, true_ms), rng = board, random.Random(seed)
    write_table({name: ms * rng.gauss(1, 0.05) for name, ms in true_ms.items()})
    result = cli("calibrate", "t.csv", "--models", folder, "-o", "my board.toml", "--json").json
    constants = {each["key"]: each for each in result["constants"]}
    for key, value in TRUTH.items():
        assert constants[key]["state"] == "fitted"
        assert constants[key]["after"] == pytest.approx(value, rel=0.15)
    assert constants["ddr.efficiency"]["state"] == "not_fixed"
    assert all(each["after"] == each["before"] for each in constants.values() if each["state"] != "fitted")
    assert result["after"]["median"] < 0.07 < 0.25 < result["before"]["median"]
    assert result["after"]["worst"] < result["left_out"]["worst"] < 0.25
    row = result["rows"][0]
    assert latency_ms(folder, row["model"], Path("my board.toml").resolve()) == pytest.approx(row["after_ms"])
    device = load_device("my board.toml").device
    assert (device.name, device.is_extrapolated, device.evidence.timings) == ("MY-BOARD", False, len(NETWORKS))


def test_a_row_that_is_left_out_is_never_seen(cli, board):
    folder, true_ms = board

    def left_out_ms(factor):
        write_table(true_ms | {"deep": true_ms["deep"] * factor})
        return cli("calibrate", "t.csv", "--models", folder, "-o", "b.toml", "--json").json["rows"][0]

    right, wrong = left_out_ms(1), left_out_ms(1.5)
    assert wrong["after_ms"] > 1.05 * right["after_ms"]
    assert wrong["left_out_ms"] == pytest.approx(right["left_out_ms"], rel=0.02)
    assert wrong["error_left_out"] == pytest.approx(1 / 1.5 - 1, abs=0.03)


def test_one_row_moves_one_constant_and_keeps_the_rest_of_a_device_file(cli, board):
    folder, true_ms = board
    Path("mine.toml").write_text('base = "VE2302"\nname = "MINE"\nclock_mhz = 1000\n[control]\nwrite_cycles = 30\n')
    write_table({"heavy": true_ms["heavy"] * 1.25}, f"mine.toml:{IP}")
    assert "an input of this command" in cli("calibrate", "t.csv", "--models", folder, "-o", "mine.toml", status=2).err
    printed = cli("calibrate", "t.csv", "--models", folder, "-o", "new.toml", "--keep", "Spill-Passes").out
    assert (printed.count("standard error"), printed.count("cannot fix it"), printed.count("kept")) == (1, 3, 1)
    written = tomllib.loads(Path("new.toml").read_text())
    assert (written["clock_mhz"], written["control"]["write_cycles"], "base" in written) == (1000, 30, False)
    assert load_device("new.toml").device.profile.kernel_efficiency == pytest.approx(0.55, rel=0.05)


@pytest.mark.parametrize("slowness", [3, 20])
def test_a_row_that_is_repeated_is_met_however_slow_the_board(cli, board, slowness):
    folder, true_ms = board
    write_table(dict.fromkeys(("light", "./light.onnx"), slowness * true_ms["light"]))
    finished = cli("calibrate", "t.csv", "--models", folder, "-o", "ve2302.toml", "--json")
    assert finished.json["after"]["worst"] < 0.05
    assert "all rows are of one family" in finished.err
    written = load_device("ve2302.toml")
    assert (written.device.name, written.ips) == ("MY-VE2302", load_device("VE2302").ips)


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        (f"model,ip,batch,ms\ngone,VE2302_NPU_IP_{IP},1,2", (), "--models"),
        (f"model,ip,batch,ms\ndeep,VE2302_NPU_IP_{IP},1,2\ndeep,PHOENIX_NPU_IP_{IP},1,2", (), "--device"),
        (f"model,ip,batch,ms,stratgy\ndeep,VE2302_NPU_IP_{IP},1,2,tensor_parallel", (), "Is 'stratgy' meant"),
        (f"model,ip,batch,ms,host_ms\ndeep,VE2302_NPU_IP_{IP},1,2,3", (), "host_ms is '3'"),
        (f"model,ip,batch,ms\ndeep,VE2302_NPU_IP_{IP},1,2", ("--keep", "clock"), "unknown constant"),
        (f"model,ip,batch,ms\ndeep,VE2302_NPU_IP_{IP},1,2", ("--name", "a b"), "--name"),
        (f"model,ip,batch,ms\ndeep,VE2302_NPU_IP_{IP},1,0.0002", (), "in milliseconds"),
        (f"model,ip,batch,ms\ndeep,VE2302_NPU_IP_{IP},1,200", (), "in milliseconds"),
        ("model,ip,batch,ms", (), "has 0 timings"),
    ],
)
def test_bad_input_writes_nothing(cli, board, table, flags, message):
    Path("t.csv").write_text(table)
    assert message in cli("calibrate", "t.csv", "--models", board[0], "-o", "b.toml", *flags, status=2).err
    assert not Path("b.toml").exists()
