"""`mapper calibrate`, on times of a host whose costs are known."""

from pathlib import Path

import onnx
import pytest

import mapper
from mapper.progress import Progress
from mapper.target import load_device
from mapper.tools.calibrate.host_timings import read_host_timings
from tests.small_models import ROOT, from_text

IP = "VE2302_NPU_IP_O00_A016_M1"
HEADER = "model,ip,batch,ms,exchange,host_ms"


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """A model's folder, and its summaries at two batches on a host with slow calls and fast copies."""
    folder = tmp_path_factory.mktemp("board")
    text = "g (float[N,3,128,128] x) => (float[N,8,32,32] y) { c = Conv<strides=[4,4]>(x, w) y = Softmax(c) }"
    onnx.save(from_text(text, w=(8, 3, 4, 4)), folder / "net.onnx")
    costs = "call_us = 500\nreorder_value_ns = 9\nquantize_value_ns = 4"
    (folder / "true.toml").write_text(f'base = "VE2302"\nname = "TRUE"\n[host]\n{costs}\n')
    return folder, [summary(folder, folder / "true.toml", batch) for batch in (1, 4, 8)]


def summary(folder, device, batch):
    options = {"precision": "int8", "strategy": "data_parallel", "batch": batch, "output": folder / "snapshot"}
    return mapper.compile(folder / "net.onnx", ip=f"{device}:O00_A016_M1", **options)


def host_ms(found):
    return {exchange: ms - found["latency_ms"] for exchange, ms in found["end_to_end_ms"].items()}


def calibrate(cli, folder, rows, header=HEADER, status=0):
    Path("t.csv").write_text("\n".join([header, *rows]))
    return cli("calibrate", "t.csv", "--models", folder, "-o", "fit.toml", "--json", status=status)


def test_host_rows_alone_fit_the_host_and_predict_another_batch(cli, board):
    folder, (*timed, unseen) = board
    rows = [f"net,{IP},{it['batch']},,{name},{ms:.5f}" for it in timed for name, ms in host_ms(it).items()]
    result = calibrate(cli, folder, rows).json
    assert result["rows"] == [] and max(abs(each["error_after"]) for each in result["host"]["rows"]) < 0.03
    assert host_ms(summary(folder, Path("fit.toml").resolve(), 8)) == pytest.approx(host_ms(unseen), rel=0.06)
    device, base = load_device("fit.toml").device, load_device("VE2302").device
    assert (device.host.timings, device.host.mac_ns, device.profile) == (8, base.host.mac_ns, base.profile)
    assert device.is_extrapolated and not device.host.is_extrapolated


def test_one_row_serves_the_npu_and_the_host_and_leaves_unseen_costs_in_doubt(cli, board):
    folder, (one, *_) = board
    ip = "PHOENIX_NPU_IP_O00_A004_M1"
    result = calibrate(cli, folder, [f"net,{ip},1,{one['latency_ms'] + 0.4:.5f},Zero copy,0.1"]).json
    assert result["rows"][0]["measured_ms"] == pytest.approx(one["latency_ms"] + 0.3, abs=1e-4)
    assert [each["key"] for each in result["host"]["constants"] if each["state"] == "fitted"] == ["host.call_us"]
    assert result["host"]["error_factor"] == 2


def test_the_boards_own_cpu_nodes_fix_the_operators_costs(cli, board):
    header = f"{HEADER},first_cpu_nodes,cpu_subgraphs_ms"
    result = calibrate(cli, board[0], [f"net,{IP},1,,native,,Softmax,0.3"], header).json["host"]
    assert abs(result["rows"][0]["error_after"]) < 0.02 < abs(result["rows"][0]["error_before"])
    assert "no such work" in calibrate(cli, board[0], [f"net,{IP},1,,native,,,0.3"], header, status=2).err
    assert "no node has" in calibrate(cli, board[0], [f"net,{IP},1,,native,,Erf,0.3"], header, status=2).err


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (",floot,1,", "Did you mean"),
        (",float,,", "no time of the host"),
        ("2,float,,1", "no host_ms"),
        (",float,1,2", "longer than host_ms"),
        (",float,fast,", "host_ms is 'fast'"),
        (",float,900,", "in milliseconds"),
    ],
)
def test_bad_rows_are_refused(cli, board, cells, message):
    assert message in calibrate(cli, board[0], [f"net,{IP},1,{cells}"], f"{HEADER},input_ms", status=2).err


def test_the_projects_own_rows_are_those_that_its_host_cites():
    rows = read_host_timings(ROOT / "mapper" / "target" / "data" / "host_timings.csv", Progress())
    assert len(rows) == load_device("VE2802").device.host.timings
    assert rows[0].measured_ms == {"host_ms": 17.29, "input_ms": 16.85, "output_ms": 0.06}
