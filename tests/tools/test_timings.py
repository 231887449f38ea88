import pytest

from mapper.errors import MapperError
from mapper.progress import Progress
from mapper.tools.calibrate.timings import read_timings
from tests.small_models import A304, ROOT


def read(tmp_path, text):
    (tmp_path / "timings.csv").write_bytes(text.encode())
    return read_timings(tmp_path / "timings.csv", Progress())


def test_the_projects_own_rows():
    rows = read_timings(ROOT / "mapper" / "target" / "data" / "timings.csv", Progress())
    assert (rows[0].npu_ms, rows[0].is_fitted) == (2.5, True)
    assert {"VE2802", "PHOENIX"} <= {row.target.device.name for row in rows}


def test_as_a_spreadsheet_saves_it(tmp_path):
    header = "\ufeffMy board\r\nUse;Model;IP;Batch;Strategy;Latency (ms)"
    text = f"{header}\r\n\r\nFIT;net.onnx;{A304};19;Data-Parallel;2,56\r\n"
    [row] = read(tmp_path, text)
    assert (row.model, row.target.ip, row.batch, row.strategy) == ("net", A304, 19, "data_parallel")
    assert (row.npu_ms, row.is_fitted) == (2.56, True)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"net,{A304},1,data_parallel,0,fit", "line 2: the time is '0'"),
        (f'net,{A304},1,data_parallel,"2,560",fit', "thousands separator"),
        (f"net,{A304},1.5,data_parallel,2,fit", "the batch is '1.5'"),
        (f"net,{A304},1,greedy,2,fit", "unknown strategy"),
        ("net,VE9999,1,data_parallel,2,fit", "line 2"),
    ],
)
def test_bad_rows(tmp_path, row, message):
    with pytest.raises(MapperError, match=message):
        read(tmp_path, f"model,ip,batch,strategy,ms,use\n{row}\n")


def test_a_table_needs_a_row_to_fit(cli, tmp_path):
    (tmp_path / "timings.csv").write_text(f"model,ip,batch,ms,use\nnet,{A304},1,2,check\n")
    assert "whose use is fit" in cli("calibrate", "timings.csv", "-o", "board.toml", status=2).err
