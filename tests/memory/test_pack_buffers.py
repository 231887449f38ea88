import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "pack_buffers.py"


def run(tmp_path, text, capacity):
    (tmp_path / "in.csv").write_text(text, encoding="utf-8", newline="")
    command = [sys.executable, SCRIPT, tmp_path / "in.csv", str(capacity), tmp_path / "out.csv", "--seconds", "120"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_spreadsheets_file_gains_an_offset_column(tmp_path):
    assert run(tmp_path, "\ufeffId;Lower;Upper;Size\r\n\r\na;0;2;6\r\nb;1;3;4\r\n", 10).returncode == 0
    assert (tmp_path / "out.csv").read_text() == "Id,Lower,Upper,Size,offset\na,0,2,6,0\nb,1,3,4,6\n"


@pytest.mark.parametrize(("size", "status", "message"), [("5", 1, "no way to fit"), ("1.024", 2, "line 3: size")])
def test_failure_writes_nothing(tmp_path, size, status, message):
    result = run(tmp_path, f"id,lower,upper,size\na,0,2,6\nb,1,3,{size}\n", 10)
    assert (result.returncode, message in result.stderr) == (status, True)
    assert not (tmp_path / "out.csv").exists()
