"""The queries themselves. test_mcp.py checks their figures against the profile."""

import dataclasses
import itertools
import json
import re

import pytest
from msgspec.structs import replace

from mapper.analyzer.dumps import find_dumps
from mapper.analyzer.library import Library
from mapper.analyzer.queries.catalogue import QUERIES, answer_briefly, parse_query
from mapper.analyzer.queries.gains import Side, changes
from mapper.analyzer.queries.layers import MEASURES
from mapper.analyzer.queries.text import Link, with_links
from snapshot_format.details.profile import CriticalCycles
from tests.small_models import ROOT


def library_of(folder):
    library = Library(lambda: find_dumps(folder))
    library.refresh()
    return library


@pytest.fixture(scope="module")
def library(folder):
    return library_of(folder)


def ask(library, query, **arguments):
    return json.loads(answer_briefly(library, parse_query(query, arguments)).json)


def readable(library):
    return [entry.name for entry in library.entries if entry.digest]


def test_the_manual_lists_every_query_with_its_arguments():
    rows = re.findall(r"^\| `(\w+)` \|.*\? \|(.*)\|$", (ROOT / "docs/reference/ask.md").read_text(), re.MULTILINE)
    assert {name: set(re.findall(r"\w+", arguments)) for name, arguments in rows} == {
        name: set(query.__struct_fields__) - {"compile", "limit", "offset"} for name, query in QUERIES.items()
    }


def test_every_query_answers_for_every_kind_of_compile_and_for_released_files(library):
    for each in (library, library_of(ROOT / "tests/released")):
        names = readable(each)
        assert len(names) > 3
        for name, query in itertools.product(names, set(QUERIES) - {"list_compiles"}):
            needs = {"compare": {"other": names[0]}, "layer_causes": {"layer": ""}}.get(query, {})
            if query != "layer_causes" or each.compile(name).layers:
                answer = ask(each, query, compile=name, **needs)
                assert answer["answer"].endswith("."), (name, query)
                assert not re.search(r"\b(None|nan|inf)\b", answer["answer"]), (name, query)


def test_layers_rank_by_every_measure(library, digits):
    layers = digits.profile.layers
    assert set(MEASURES) == set(QUERIES["layers"].__annotations__["measure"].__args__)
    rows = ask(library, "layers", compile="digits", measure="weight_bytes", order="smallest", limit=50)["layers"][
        "rows"
    ]
    expected = sorted(((each.name, each.l3_bytes.weights) for each in layers), key=lambda pair: pair[1])
    assert [(row["layer"], row["value"]) for row in rows] == expected
    causes = [f"{cause}_us" for cause in CriticalCycles.__struct_fields__]
    tables = [ask(library, "layers", compile="digits", measure=each, limit=50)["layers"]["rows"] for each in causes]
    assert sum(row["value"] for rows in tables for row in rows) == pytest.approx(1000 * digits.summary.latency_ms, 1e-3)
    convolutions = ask(library, "layers", compile="digits", operator="Conv")["layers"]["total"]
    assert 0 < convolutions == sum("conv" in each.operator for each in layers) < len(layers)


def test_a_fused_node_finds_its_layer_and_did_not_fall_to_the_cpu(library):
    layer = next(each for each in library.compile("digits").layers if len(each.nodes) > 1)
    node = next(name for name in layer.nodes if name != layer.link.name)
    (row,) = ask(library, "layer_causes", compile="digits", layer=node)["layers"]["rows"]
    assert (row["layer"], sum(row["causes_us"].values())) == (
        layer.link.name,
        pytest.approx(row["latency_us"], abs=0.01),
    )
    assert ask(library, "cpu_fallbacks", compile="digits", node=node)["answer"].endswith(f"NPU, in {layer.link.name}.")


def test_macs_that_cannot_be_known_are_given_as_no_share(folder, tmp_path):
    details = json.loads((folder / "awkward/details.json").read_text())
    details["summary"]["uncounted_nodes"] = details["summary"]["cpu_nodes"]
    (tmp_path / "details.json").write_text(json.dumps(details))
    answer = ask(library_of(tmp_path), "cpu_fallbacks")
    assert ("an unknown share of the MACs" in answer["answer"], answer["nodes"]["rows"][0]["macs"]) == (True, None)


def test_the_ddr_verdict_follows_the_critical_path(library):
    verdicts = set()
    for name in readable(library):
        profile, answer = library.compile(name).profile, ask(library, "ddr_limit", compile=name, limit=50)
        causes = {
            cause: sum(getattr(each.critical, cause) for each in profile.layers)
            for cause in CriticalCycles.__struct_fields__
        }
        waited = causes.pop("ddr")
        assert answer["limits"] == (
            "yes" if waited > max(causes.values()) else "partly" if 10 * waited > profile.cycles else "no"
        )
        assert sum(row["waited_us"] for row in answer["channels"]["rows"]) == pytest.approx(
            answer["waited_us"], abs=0.01
        )
        if waited:
            worst = max(profile.channels, key=lambda each: (each.critical_cycles, -each.idle_cycles))
            assert f"column {worst.column}, channel {worst.channel} ({worst.direction} " in answer["answer"]
        verdicts.add(answer["limits"])
    assert len(verdicts) > 1


def test_gains_and_losses_add_up_and_mirror_between_any_two_compiles(library):
    for one, other in itertools.combinations(readable(library), 2):
        there, back = (ask(library, "compare", compile=a, other=b, limit=50) for a, b in ((one, other), (other, one)))
        summary, batches = library.compile(one).summary, {library.compile(each).summary.batch for each in (one, other)}
        assert there["this_us"] == pytest.approx(
            1000 * summary.latency_ms / (summary.batch if len(batches) > 1 else 1), abs=0.01
        )
        rows = there["layers"]["rows"]
        assert sum(row["net_us"] for row in rows) == pytest.approx(there["change_us"], abs=0.02)
        assert sum(row["moved_us"] for row in rows) == pytest.approx(0, abs=0.02)
        assert all(0 <= row["net_us"] * row["change_us"] <= row["change_us"] ** 2 + 1e-9 for row in rows)
        assert {row["layer"]: row["net_us"] for row in rows} == {
            row["layer"]: -row["net_us"] for row in back["layers"]["rows"]
        }


def chain(compile, *layers):
    """Layers that run one after another, each with its computing on the critical path and in all, in microseconds."""
    cycles = int(compile.target.device.clock_mhz)
    built = (
        dataclasses.replace(
            compile.layers[0],
            index=index,
            link=Link(f"layer {index}"),
            profile=replace(compile.layers[0].profile, critical=CriticalCycles(compute=critical_us * cycles)),
            span_cycles=(10 * index, 10 * index + 9),
            producers=(),
            nodes=(f"node {index % 4}",),
            own_cycles={"compute": own_us * cycles},
        )
        for index, (critical_us, own_us) in enumerate(layers)
    )
    return Side(dataclasses.replace(compile, layers=tuple(built)), 1)


@pytest.mark.parametrize(
    ("after", "net_us"),
    [
        pytest.param([(0, 50), (50, 50), (9, 9), (0, 50)], [0, 0, 0, 0], id="the path takes the neighbour"),
        pytest.param([(0, 50), (30, 50), (9, 9), (0, 50)], [-20, 0, 0, 0], id="part of it is now hidden"),
        pytest.param([(10, 10), (40, 90), (9, 9), (0, 50)], [-40, 40, 0, 0], id="both do other work"),
        pytest.param([(0, 30), (50, 50), (9, 9), (0, 50)], [-20, 20, 0, 0], id="a gain uncovers the neighbour"),
        pytest.param([(0, 50), (0, 50), (9, 9), (50, 50)], [-50, 0, 0, 50], id="they are no neighbours"),
        pytest.param([(50, 50), (0, 5), (9, 9), (0, 50)], [0, 0, 0, 0], id="a hidden layer gets faster"),
        pytest.param([(5, 5), (0, 50), (9, 9), (0, 50), (30, 30)], [-15, 0, 0, 0, 0], id="a layer is split in two"),
    ],
)
def test_time_that_only_moved_to_a_neighbour_is_no_gain(library, after, net_us):
    compile = library.compile("digits")
    before = chain(compile, (50, 50), (0, 50), (9, 9), (0, 50))
    assert [each.net_us for each in changes(before, chain(compile, *after))] == net_us


def test_only_whole_names_become_links():
    links = [Link(name) for name in ("conv", "/a/conv", "conv.1", "12", "read 2:1", "a(b")]
    parts = with_links("conv.1, /a/conv, /b/conv, convs, conv.2, 12 on read 2:10; a(b and conv.", links).parts
    assert [part.name for part in parts if isinstance(part, Link)] == ["conv.1", "/a/conv", "a(b", "conv"]
