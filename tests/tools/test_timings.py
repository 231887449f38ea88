import pytest

from mapper.errors import MapperError
from mapper.target.board_timings import BoardTiming, read_board_timings
from tests.small_models import A304, ROOT


def read(tmp_path, text):
    (tmp_path / "timings.csv").write_bytes(text.encode())
    return read_board_timings(tmp_path / "timings.csv")


def test_the_projects_own_rows():
    rows = read_board_timings(ROOT / "mapper" / "target" / "data" / "board_timings.csv")
    assert [(row.ms, row.use) for row in rows[::4]] == [(2.5, "fit"), (3.09, "tie-breaker")]


def test_as_a_spreadsheet_saves_it(tmp_path):
    header = "\ufeffMy board\r\nUse;Model;IP;Batch;Strategy;Latency (ms)"
    text = f"{header}\r\n\r\nFIT;net.onnx;{A304};19;Data-Parallel;2,56\r\n"
    assert read(tmp_path, text) == [BoardTiming("net", A304, 19, "data_parallel", 2.56, "fit")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"net,{A304},1,data_parallel,0,fit", "line 2: the time is '0'"),
        (f'net,{A304},1,data_parallel,"2,560",fit', "thousands separator"),
        (f"net,{A304},1.5,data_parallel,2,fit", "the batch is '1.5'"),
        (f"net,{A304},1,greedy,2,fit", "unknown strategy"),
        ("net,VE9999,1,data_parallel,2,fit", "line 2"),
        (f"net,{A304},1,data_parallel,2,check", "no row whose use is fit"),
    ],
)
def test_bad_rows(tmp_path, row, message):
    with pytest.raises(MapperError, match=message):
        read(tmp_path, f"model,ip,batch,strategy,ms,use\n{row}\n")
