import codecs
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapper import MapperError
from mapper.cli.commands.zoo_steps import read_entries
from mapper.options import Options
from mapper.tools.zoo.entries import HubSource
from mapper.tools.zoo.jobs import jobs_of, take_shard
from mapper.tools.zoo.options import Limits
from mapper.tools.zoo.results import read_results
from tests.small_models import A080, A128, ROOT

SHA256 = "ab" * 32
MANIFEST = f"""version = 1
[defaults]
ip = ["{A080}", "{A128}"]
effort = "fast"
job_memory = "2G"

[models.first]
path = "sub/first.onnx"
calibration = "data/c.npz"
batch = [1, "native"]
input_shape = {{ x = [1, 3, 8, 8] }}

[models.second]
repository = "some/where"
file = "onnx/model.onnx"
sha256 = "{SHA256}"
ip = "{A080}"
precision = ["int8", "bf16"]
job_timeout = 60
"""


def jobs(folder, text, flags=None, variables=None, only=None):
    (folder / "zoo.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return jobs_of(read_entries([folder / "zoo.toml"], variables or Options(), flags or {}, only, False)[0])


def facts(found):
    return [(job.name, job.entry.source, job.entry.settings.limits, job.options.calibration) for job in found]


def test_models_are_crossed_with_their_axes(tmp_path):
    found = jobs(tmp_path, MANIFEST)
    assert [job.name.removesuffix(".local_search") for job in found] == [
        *(f"first.{ip}.{batch}.auto" for ip in (A080, A128) for batch in ("b1", "native")),
        *(f"second.{A080}.{precision}" for precision in ("int8", "bf16")),
    ]
    first, second = found[0], found[-1]
    assert (first.entry.source.path, first.options.calibration) == (
        tmp_path / "sub/first.onnx",
        tmp_path / "data/c.npz",
    )
    assert (first.options.input_shape, first.options.effort) == ({"x": (1, 3, 8, 8)}, "fast")
    assert second.entry.source == HubSource("some/where", "main", {"onnx/model.onnx": SHA256})
    assert second.entry.settings.limits == Limits(60, 2048)


def test_a_flag_beats_the_manifest_which_beats_a_variable(tmp_path):
    variables = Options(precision="mixed", strategy="greedy")
    found = jobs(tmp_path, MANIFEST, {"ip": (A128,), "effort": "normal", "input_shape": ["x=1x3x4x4"]}, variables)
    assert {(job.target.ip, job.options.effort, job.options.strategy) for job in found} == {(A128, "normal", "greedy")}
    assert [job.options.precision for job in found] == ["mixed", "mixed", "int8", "bf16"]
    assert [job.options.input_shape for job in found[1:3]] == [{"x": (1, 3, 4, 4)}, {}]


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + MANIFEST.replace("\n", "\r\n\r\n").encode(),
        MANIFEST.encode("utf-16"),
        MANIFEST.replace("[defaults]", "[Defaults]").replace("job_memory", "Job-Memory").replace("native", "NATIVE"),
        MANIFEST.replace("batch =", "batches =").replace(SHA256, f"sha256:{SHA256.upper()}"),
        MANIFEST.replace('"sub/first.onnx"', "'sub\\first.onnx'").replace("[1, 3, 8, 8]", '"1x3x8x8"'),
    ],
    ids=["windows", "wide", "case", "plural", "backslash"],
)
def test_it_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert facts(jobs(tmp_path, saved)) == facts(jobs(tmp_path, MANIFEST))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("calibration", "calibraton", "Did you mean calibration?"),
        ("[defaults]", "[default]", "Did you mean defaults?"),
        ("version = 1", "version = 2\nnovelty = 1", "Upgrade mapper"),
        (f'sha256 = "{SHA256}"', "", "has no sha256"),
        (SHA256, "abc", "not a SHA-256"),
        ("onnx/model.onnx", "../model.onnx", "leads outside"),
        ("repository", 'path = "x"\nrepository', "needs one source"),
        ('[1, "native"]', "[]", "is empty"),
        ('"bf16"', '"fp4"', r"models.second\] precision"),
        ("models.first", "models.first.v2", "in quotes"),
        ("job_timeout = 60", "job_timeout = -1", "seconds above 0"),
        (A128, "A128", "first: unknown IP"),
    ],
)
def test_faults_are_named(tmp_path, old, new, cause):
    with pytest.raises(MapperError, match=cause):
        jobs(tmp_path, MANIFEST.replace(old, new))


VALUES = ["0", "-1", "1e999", "nan", "true", '""', '"x"', "[]", "[[1]]", "{}", "{ a = {} }", "[{}]", "2020-01-01"]


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, MANIFEST.count("\n") - 1),
    st.sampled_from(VALUES),
    st.integers(0, len(MANIFEST)),
    st.binary(max_size=2),
)
def test_a_damaged_manifest_gives_jobs_or_a_clear_error(tmp_path_factory, line, value, place, junk):
    lines = MANIFEST.splitlines()
    lines[line] = f"{lines[line].partition('=')[0].strip('[]')} = {value}"
    for text in ("\n".join(lines), MANIFEST.encode()[:place] + junk + MANIFEST.encode()[place + 1 :]):
        try:
            assert jobs(tmp_path_factory.getbasetemp(), text)
        except MapperError as error:
            assert str(error).endswith((".", "?"))


def test_any_name_gives_a_job_a_safe_folder_of_its_own(tmp_path):
    names = ["../up", "a/b", "a_b", "-rf", "é" * 300, "<b>"]
    found = jobs(tmp_path, "".join(f'[models."{name}"]\npath = "m.onnx"\n' for name in names))
    assert len({job.name for job in found}) == len(names)
    assert all(job.name.isascii() and Path(job.name).name == job.name and job.name[0] not in ".-" for job in found)
    assert max(len(job.name) for job in found) < 255


def test_shards_and_selections(tmp_path):
    found = jobs(tmp_path, MANIFEST)
    dealt = [job.name for index in range(1, 5) for job in take_shard(found, f"{index}/4")[0]]
    assert sorted(dealt) == sorted(job.name for job in found)
    assert {job.entry.name for job in jobs(tmp_path, MANIFEST, only=["s*"])} == {"second"}
    for wrong in ("0/4", "5/4", "1", "1/0"):
        with pytest.raises(MapperError, match="from 1 to N"):
            take_shard(found, wrong)


def test_a_folder_gives_its_models_and_the_data_beside_them(tmp_path):
    names = ["a.onnx", "a.calibration.npz", "a.evaluation/1.png", "deep/a.ONNX", ".hidden/b.onnx", "notes.txt"]
    for name in [*names, "snap/manifest.json", "snap/details.json", "snap/cpu_0.onnx"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    entries, _ = read_entries([tmp_path], Options(), {}, None, False)
    assert [(each.name, each.settings.options.calibration, each.settings.evaluation.data) for each in entries] == [
        ("a", tmp_path / "a.calibration.npz", tmp_path / "a.evaluation"),
        ("deep/a", None, None),
    ]


def test_the_projects_baseline_covers_the_example_zoo():
    offline = jobs_of(read_entries([ROOT / "models" / "zoo.toml"], Options(), {}, None, True)[0])
    baseline = read_results(ROOT / "models" / "zoo.baseline.json")
    assert [each.job for each in baseline.results] == [job.name for job in offline] and not baseline.failed
