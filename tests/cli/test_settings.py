import pkgutil
import runpy
from pathlib import Path

import pytest

from mapper import MapperError
from mapper.cli.console import ConsoleProgress
from mapper.cli.flags import resolve_options
from mapper.options import Options, SearchSettings
from mapper.options.environment import read_settings, wants_summary
from mapper.options.strategies import BUILT_IN_STRATEGIES
from mapper.placement import strategies
from mapper.progress import Progress
from tests.small_models import ROOT

INI = "[snapshot]\ndirectory=from_ini\n[fe]\nprecision=bf16\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def resolved(**flags):
    return resolve_options(dict.fromkeys(Options.table()) | flags, ConsoleProgress())


def test_the_reference_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "options_page.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run scripts/options_page.py"


def test_a_stage_gets_only_its_own_settings():
    options = Options().with_values({"time_limit": "2", "precision": "bf16"})
    assert options.only(SearchSettings) == SearchSettings(time_limit_s=2.0)
    assert not hasattr(options.only(SearchSettings), "precision")


def test_the_help_gives_the_defaults_that_images_get():
    images, table = Options().images(), Options.table()
    used = {"image_mean": f"{images.mean[0]:g}", "image_std": f"{images.std[0]:g}"}
    for name, value in (used | {"channel_order": images.channel_order, "image_fit": images.fit}).items():
        assert table[name].default_text == f"as compiled, or {value}"


def test_every_strategy_module_is_listed():
    assert {module.name for module in pkgutil.iter_modules(strategies.__path__)} == set(BUILT_IN_STRATEGIES)


def test_a_flag_beats_a_variable_and_a_variable_the_file(monkeypatch):
    assert resolved() == Options()
    Path("vaisw.ini").write_text(INI)
    assert resolved().output == Path("from_ini")
    monkeypatch.setenv("VAISW_SNAPSHOT_DIRECTORY", "from_variable")
    assert (resolved().output, resolved().precision) == (Path("from_variable"), "bf16")
    assert resolved(output="from_flag").output == Path("from_flag")


def test_a_switched_off_flag_beats_its_variable(monkeypatch):
    monkeypatch.setenv("VAISW_RUNOPTIMIZATION_ENABLEBETTERGMIOFORNHWCFORMAT", "True")
    assert not resolved(direct_nhwc=False).direct_nhwc


@pytest.mark.parametrize(
    ("variable", "text", "field", "value"),
    [
        ("NPU_IP", "ve2-xc2ve3858", "ip", "ve2-xc2ve3858"),
        ("VAISW_FE_PRECISION", "MIXED", "precision", "mixed"),
        ("VAISW_FE_PRECISION", "", "precision", "auto"),
        ("VAISW_FE_MIXEDSELECTION", "BEFORE_LAST_CONV", "mixed_selection", "before_last_conv"),
        ("VAISW_FE_MIXEDRATIO", "0.25", "mixed_ratio", 0.25),
        ("VAISW_QUANTIZATION_NBIMAGES", "4", "calibration_count", 4),
        ("VAISW_DEVICEMAPPER_FORCECLUSTERALGORITHM", "Data_Parallel", "strategy", "data_parallel"),
        ("VAISW_RUNOPTIMIZATION_ENABLEBETTERGMIOFORNHWCFORMAT", "FALSE", "direct_nhwc", False),
        ("VAISW_DEBUG_DUMPDEVICEGRAPH", "full", "dump", Path("analyzer_dump")),
        ("VAISW_DEBUG_DUMPDEVICEGRAPHDIRECTORY", "somewhere", "dump", None),
    ],
)
def test_each_variable(monkeypatch, variable, text, field, value):
    monkeypatch.setenv(variable, text)
    assert getattr(resolved(), field) == value


@pytest.mark.parametrize(
    "saved",
    [
        INI.encode("utf-8-sig"),
        INI.encode("utf-16"),
        INI.replace("\n", "\r\n\r\n").encode(),
        b"[SNAPSHOT]\nDirectory = from_ini\n[Fe]\nPRECISION = BF16\n",
        b'; mine\n[snapshot]\n  directory = "from_ini"  ; here\n  [ fe ] ; as in [npu]\n    precision: bf16;\n',
    ],
)
def test_the_file_reads_the_same_however_it_was_saved(saved):
    Path("vaisw.ini").write_bytes(saved)
    assert resolved() == Options(output=Path("from_ini"), precision="bf16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[snapshot]\ndirectroy=a", r"Did you mean \[snapshot\] directory"),
        ("[snapshots]\ndirectory=a", r"Did you mean \[snapshot\] directory"),
        ("directory=a", r"under a \[section\]"),
        ("[fe]\nmixed_ratio=0.5", r"Did you mean \[fe\] mixedratio"),
        ("[fe]\nprecision bf16", r"line +2"),
        ("[fe]\nprecision=int4", r"\[fe\] precision in vaisw.ini: unknown precision 'int4'"),
    ],
)
def test_a_faulty_file_names_the_cause(text, message):
    Path("vaisw.ini").write_text(text)
    with pytest.raises(MapperError, match=message):
        resolved()


def test_a_file_as_amds_script_writes_it(capsys):
    settings = [
        ("quantization", "nbImages", "4"),
        ("quantization", "mode", "minmax"),
        ("fe", "precision", "INT8"),
        ("snapshot", "mode", "auto"),
        ("FE", "precision", "MIXED"),
        ("runOptimization", "enableBetterGmioForNchwFormat", "true"),
        ("npu", "ip2", "other"),
        ("snapshot", "directory", "given"),
        ("fe", "precision", "BF16"),
        ("snapshot", "directory", ""),
    ]
    Path("vaisw.ini").write_text("".join(f"[{section}]\n{key}={value}\n" for section, key, value in settings))
    assert resolved() == Options(calibration_count=4, precision="bf16")
    warned = " ".join(capsys.readouterr().err.split())
    assert warned.count("vaisw.ini") == 1 and "[quantization] mode" in warned and "Did you mean" not in warned


def test_the_nearest_file_that_gives_a_key_wins(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("VAISW_INSTALL_DIR", str(tmp_path / "amd"))
    for folder, text in {
        "amd": "[quantization]\nnbImages=4\nmode=minmax\n" + INI,
        "home/.amd/vaisw": "[fe]\nprecision=int8\n[snapshot]\ndirectory=from_home",
        ".": "[snapshot]\ndirectory=from_here",
    }.items():
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, "vaisw.ini").write_text(text)
    assert resolved() == Options(calibration_count=4, precision="int8", output=Path("from_here"))
    assert not capsys.readouterr().err
    Path("amd/vaisw.ini").write_text("[quantization]\nnbImages=many")
    with pytest.raises(MapperError, match="nbimages in .*amd/vaisw.ini"):
        resolved()


@pytest.mark.parametrize(
    "names",
    [
        ["INSTALL_DIR", "SNAPSHOT_MODE"],
        ["HOME", "SNAPSHOT_MODE", "SNAPSHOT_DUMPIOS", "RUNSESSION_DIRECTORY", "QUANTIZATION_MODE", "FE_VERSION"],
    ],
)
def test_among_amds_own_variables_only_a_misspelt_one_is_warned_of(names, monkeypatch, cli):
    for name in names:
        monkeypatch.setenv(f"VAISW_{name}", "1")
    assert not cli("ips").err
    monkeypatch.setenv("VAISW_FE_PRECISON", "bf16")
    assert "Did you mean VAISW_FE_PRECISION?" in " ".join(cli("ips").err.split())


@pytest.mark.parametrize(("text", "wanted"), [("1", True), ("all", True), ("true", True), ("None", False), ("", False)])
def test_the_run_summary_is_on_for_any_value_but_none(text, wanted, monkeypatch):
    monkeypatch.setenv("VAISW_RUNSESSION_SUMMARY", text)
    assert wants_summary(read_settings(Progress())) == wanted


@pytest.mark.parametrize(
    ("name", "value", "parsed"),
    [
        ("batch", "NATIVE", "native"),
        ("input_shape", ["a=b:0=1x3X4", "s="], {"a=b:0": (1, 3, 4), "s": ()}),
        ("input_shape", {"x": [1, 2]}, {"x": (1, 2)}),
        ("image_size", "224", (224, 224)),
        ("image_mean", "0.5, 0.25,1", (0.5, 0.25, 1.0)),
        ("bf16_layer", "a,b", ("a,b",)),
    ],
)
def test_values_as_text_or_as_python(name, value, parsed):
    assert getattr(Options().with_values({name: value}), Options.table()[name].field) == parsed


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("batch", each) for each in (0, "-1", "two", 1.5, True, 10**9)),
        *(("input_shape", each) for each in ("1x3", "x=1x0", "x=1xNx3", ["x=1", "x=2"])),
        *(("time_limit", each) for each in ("nan", "-1", "soon")),
        ("mixed_ratio", "50"),
        ("output", ""),
        ("effort", "huge"),
        ("calibraton", "data.npz"),
    ],
)
def test_a_bad_value_is_refused_under_its_name(name, value):
    with pytest.raises(MapperError, match=name):
        Options().with_values({name: value})
