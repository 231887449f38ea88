import numpy as np
import pytest

from mapper.errors import MapperError
from mapper.io.data import data_shapes, open_data, synthetic_data
from mapper.ir.network import Value
from mapper.progress import Progress

IMAGE = Value("image", (1, 3, 4, 6), "float32")


class Warnings(Progress):
    def __init__(self):
        self.messages = []

    def warn(self, message):
        self.messages.append(message)


def numbered(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, lambda array: array.astype(">f4")])
def test_executions_are_cut_from_axis_0_however_the_array_is_stored(tmp_path, save, store):
    array = numbered(5, 3, 4, 6)
    save(tmp_path / "data.npz", image=store(array))
    data = open_data(tmp_path / "data.npz", [IMAGE])
    assert len(data) == 5
    for _ in range(2):
        found = [each for (each,) in data]
        assert np.array_equal(np.concatenate(found), array)
        assert all(each.dtype == np.float32 and each.shape == IMAGE.shape for each in found)


@pytest.mark.parametrize(
    ("wanted", "given", "count"), [((), (), 1), ((), (4,), 4), ((7,), (7,), 1), ((7,), (14,), 2), ((2, 3), (6, 3), 3)]
)
def test_any_rank_joins_on_axis_0(tmp_path, wanted, given, count):
    np.save(tmp_path / "data.npy", numbered(*given))
    found = [each for (each,) in open_data(tmp_path / "data.npy", [Value("x", wanted, "float32")])]
    assert [each.shape for each in found] == [wanted] * count
    assert np.array_equal(np.ravel(found), numbered(*given).ravel())


def test_arrays_come_in_the_order_of_the_inputs_under_any_name(tmp_path):
    inputs = [Value("a/b:0", (1, 2), "int64"), Value("x.npy", (1,), "bool")]
    np.savez(tmp_path / "data.npz", **{"x.npy": [True, False], "labels": [1], "a/b:0": [[1, 2], [3, 4]]})
    warnings = Warnings()
    found = [
        [each.tolist() for each in arrays] for arrays in open_data(tmp_path / "data.npz", inputs, progress=warnings)
    ]
    assert found == [[[[1, 2]], [True]], [[[3, 4]], [False]]]
    assert "labels" in warnings.messages[0]
    assert data_shapes(tmp_path / "data.npz")["a/b:0"] == (2, 2)


def test_a_limit_takes_the_first_and_a_spread_takes_from_everywhere():
    source, inputs = {"x": numbered(10)}, [Value("x", (1,), "float32")]
    assert [each.item() for (each,) in open_data(source, inputs, limit=3)] == [0, 1, 2]
    assert [each.item() for (each,) in open_data(source, inputs).spread(4)] == [0, 2, 5, 7]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"image": numbered(2, 4, 6, 3)}, "channels last"),
        ({"image": numbered(3, 4, 6)}, "batch axis"),
        ({"image": numbered(2, 1, 3, 4, 6)}, "concatenate"),
        ({"image": numbered(2, 3, 6, 4)}, "2x3x6x4.*1x3x4x6"),
        ({"image": numbered(0, 3, 4, 6)}, "empty"),
        ({"image": numbered(2, 3, 4, 6, dtype=np.uint8)}, "uint8.*Scale it"),
        ({"image": numbered(2, 3, 4, 6, dtype=np.float64)}, "float64.*astype"),
        ({"image": np.where(numbered(2, 3, 4, 6) == 100, np.float32("nan"), 0)}, "NaN.*execution 1"),
        ({"image": np.array([None])}, "pickled"),
        ({"arr_0": numbered(1, 3, 4, 6)}, "no array for input 'image'"),
    ],
)
def test_wrong_arrays_are_refused_on_opening(tmp_path, arrays, words):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(MapperError, match=words):
        open_data(tmp_path / "data.npz", [IMAGE])


def test_inputs_must_agree_in_number():
    inputs = [Value(name, (1,), "float32") for name in "ab"]
    with pytest.raises(MapperError, match="unequal"):
        open_data({"a": numbered(2), "b": numbered(3)}, inputs)


@pytest.mark.parametrize("name", ["data.npy", "data.npz"])
def test_a_file_cut_anywhere_is_refused(tmp_path, name):
    path = tmp_path / name
    np.save(path, numbered(2, 3, 4, 6)) if name.endswith("npy") else np.savez(path, image=numbered(2, 3, 4, 6))
    whole = path.read_bytes()
    for length in range(0, len(whole), 17):
        path.write_bytes(whole[:length])
        with pytest.raises(MapperError, match=name):
            open_data(path, [IMAGE])


def test_synthetic_data_repeats_and_suits_indices_and_masks():
    inputs = [IMAGE, Value("ids", (1, 50), "int64"), Value("pixels", (999,), "uint8"), Value("flag", (), "bool")]
    first, second = (list(synthetic_data(inputs, 2, seed=3)) for _ in range(2))
    assert all(np.array_equal(*pair) for pair in zip(first[1], second[1], strict=True))
    assert not np.array_equal(first[0][0], first[1][0])
    assert [(each.shape, each.dtype.name) for each in first[0]] == [(each.shape, each.dtype) for each in inputs]
    assert set(first[0][1].ravel()) == {0, 1}
    assert first[0][2].max() > 200
