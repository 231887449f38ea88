import numpy as np
import pytest

from mapper import MapperError
from mapper.io.labels import accuracy, read_gold, read_labels

NAMES = ("n01440764 tench, Tinca tinca", "n01443537 goldfish", "n01484850 great white shark")
FILES = ("a.png", "sub/b c.JPG", "d.png")


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "list.txt").write_bytes(text.encode(encoding))
        return tmp_path / "list.txt"

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "cat\nsea lion\ndog",
        "cat\r\n\r\nsea lion \r\ndog\r\n\r\n",
        'Label;\n"cat";\n"sea lion";\n;\n"dog";\n',
        "index,name\n0,cat\n1,sea lion\n2,dog\n",
        "Name;Remarks;Class_ID\ndog;;2.0\ncat;pet;0.0\nsea lion;;1.0\n",
        "Pets, March\n\n,index,,name\n,0,,cat\n,1,,sea lion\n,2,,dog\n",
        "Pets\nlabel\ncat\nsea lion\ndog\n",
        "id|name\n0|cat\n1|sea lion\nid|name\n2|dog\n",
        "3 dog\n1 cat\n2 sea lion\n",
        "{0: 'cat',\n 1: 'sea lion',\n 2: 'dog'}",
        '["cat", "sea lion", "dog"]',
    ],
)
def test_labels_as_people_save_them(saved, text, encoding):
    assert read_labels(saved(text, encoding), 3) == ("cat", "sea lion", "dog")


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n1\n",
        "\ufeff2.0\r\n\r\n0.0\r\n1.0",
        "2.000000000000000000e+00\n0.000000000000000000e+00\n1.000000000000000000e+00\n",
        "GREAT WHITE SHARK\ntench\nn01443537\n",
        "great_white_shark\ntench, Tinca tinca\ngoldfish\n",
        "a.png 2\nb c.jpg 0\nd.png 1\n",
        "File;Class;\nD.PNG;1;\nother.png;1;\nsub\\b c.JPG;0;\n;;\na.png;2;\n",
        'file,label\n"a.png","great white shark"\n"sub/b c.JPG","tench, Tinca tinca"\n"d.png",goldfish\n',
        'label,remarks,image_name\n2,,a.png\n"tench, Tinca tinca",blurred,b c.jpg\n1,,d.png\n',
        "[2, 0, 1]",
        "Test set 2;;\n;;\nfile;;label\nd.png;;1\na.png;;2\nb c.jpg;;0\n",
        "Test set\nlabel\n2\n0\n1\n",
        "d\t1\na\t2\nb c\t0\n",
    ],
)
def test_gold_as_people_save_it(saved, text):
    assert read_gold(saved(text), 3, 3, NAMES, FILES) == [2, 0, 1]


def test_numbered_gold_is_put_in_order(saved):
    assert read_gold(saved("id;label\n2;1\n0;2\n1;0\n"), 3, 3, (), ()) == [2, 0, 1]


def test_names_that_are_numbers_are_names(saved):
    assert read_gold(saved("3\n1\n2\n"), 3, 3, ("1", "2", "3"), ()) == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2\n0\n", "2 classes, for 3 samples"),
        ("2\n\n3\n1\n", "line 3: there is no class 3"),
        ("2\n0\ngoldfsh\n", "line 3: 'goldfsh' is not a class. Did you mean goldfish"),
        ("a.png 2\nd.png 1\ne.png 0\n", "0 classes for the image sub/b c.JPG"),
        ("a.png 2\na.png 1\n", "2 classes for the image a.png"),
        ("", "0 classes"),
        ("file,label\na.png,\n", "nothing under 'label'"),
        ("1\nlabel\n2\n0\n1\n", "line 2: 'label' is not a class"),
    ],
)
def test_faulty_gold_names_the_cause(saved, text, message):
    with pytest.raises(MapperError, match=message):
        read_gold(saved(text), 3, 3, NAMES, FILES)


def test_a_label_too_many_and_a_name_for_two_classes_are_refused(saved):
    with pytest.raises(MapperError, match="names 3 classes, and the model scores 2"):
        read_labels(saved("background\ncat\ndog"), 2)
    with pytest.raises(MapperError, match=r"names the classes \[0, 1\]"):
        read_gold(saved("crane"), 1, 2, ("crane", "Crane"), ())


def test_top_1_and_top_5():
    scores = np.tile(np.arange(8.0), (4, 1))
    assert accuracy(scores, [7, 6, 3, 2]) == (0.25, 0.75)


def test_gold_that_numbers_a_sample_twice_is_refused(saved):
    with pytest.raises(MapperError, match="number twice"):
        read_gold(saved("1 0\n0 1\n1 2\n"), 3, 3, (), ())


def test_a_misspelt_class_after_a_files_name_gets_a_suggestion(saved):
    with pytest.raises(MapperError, match="line 2: 'goldfsh' is not a class. Did you mean goldfish"):
        read_gold(saved("file,label\na.png,goldfsh\n"), 1, 3, NAMES, FILES[:1])
