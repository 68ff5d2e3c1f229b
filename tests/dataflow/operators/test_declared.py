"""Declared stages: the known answers, TOML files, and traffic that shows a wrong read."""

import codecs
import functools
import json
import math
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import streamgrid as sg
from streamgrid import declared
from streamgrid.cli import main
from streamgrid.dataflow.operator import MAX_STAGES
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.kernels.evaluate import evaluate
from tests.conformance.cases.declared import random_declared_graph

EXAMPLES = Path(__file__).parents[3] / "examples" / "declared"
BLUR = (EXAMPLES / "blur.toml").read_text()


def depths(report):
    return {buffer["name"]: buffer["depth"] for buffer in report["buffers"]}


def chain_of(stages):
    tables = [f'[stages.s{i}]\nkind="stencil"\ninputs=["s{i - 1}"]\n' for i in range(1, stages)]
    return "".join(["format=1\n", *reversed(tables), '[stages.s0]\nkind="source"\npoints=8'])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("blur", {"camera": 963}),
        ("paper", {"points": 2047, "knn": 4}),
        ("cd_to_dat", {"cd": 1, "fir1": 4, "fir2": 8, "fir3": 14, "fir4": 5}),
        ("late_source", {"lidar": 1, "camera": 1, "slow": 1}),
        ("narrowest", {"points": 1, "slow": 1, "narrow": 98, "wide": 1}),
    ],
)
def test_known_answers_are_planned_and_reached(name, expected):
    report = sg.run(EXAMPLES / f"{name}.toml", backend="cycle").report
    assert depths(report) == expected and report["optimal"]
    assert {buffer["name"]: buffer["peak"] for buffer in report["buffers"]} == expected
    assert report["cycles"]["simulated"] == report["cycles"]["predicted"]


def test_python_and_toml_give_the_same_design():
    toml, script = (sg.plan(EXAMPLES / f"paper.{kind}").report for kind in ("toml", "py"))
    assert toml["buffers"] == script["buffers"] and toml["stages"] == script["stages"]
    assert [buffer["width_bits"] for buffer in toml["buffers"]] == [48, 48]
    only_declared = [stage["name"] for stage in toml["stages"] if stage.get("declared")]
    assert only_declared == ["points", "knn", "curvature"]


def test_a_late_source_beats_the_earliest_start():
    (plan,) = sg.plan(EXAMPLES / "late_source.toml").plans
    assert plan.starts["camera"] == 101 and plan.earliest_bits == 104 * 16


@pytest.mark.parametrize("slower", [1, 3])
def test_a_stencil_needs_its_window_even_if_it_idles(slower):
    blur = declared.stencil(declared.source(points=25), window=(6, 6))
    assert schedule(sg.Graph(out=declared.stencil(blur, reuse=slower))).depths["source"] == 13


@pytest.mark.parametrize(("p", "c"), [(2, 3), (4, 6), (8, 7), (1, 5), (6, 2)])
def test_bursts(p, c):
    source = declared.source(points=4 * p * c, o_shape=p, o_freq=p)
    plan = schedule(sg.Graph(out=declared.reduction(source, i_shape=c, i_freq=c)))
    assert plan.depths == {"source": p + c - math.gcd(p, c)}


@pytest.mark.parametrize("bits", [1, 32, 33, 64, 100])
def test_a_token_is_exactly_its_attributes_times_its_bits(bits):
    source = declared.source(points=4, o_shape=[1, 3], bits=bits)
    assert schedule(sg.Graph(out=declared.stencil(source))).buffers[0].width == 3 * bits


def test_ten_million_points_need_no_array_of_that_size():
    settings = {"points.points": 10**7, "knn.window": (1, 1)}
    sg.plan(EXAMPLES / "paper.toml")
    tracemalloc.start()
    report = sg.plan(EXAMPLES / "paper.toml", settings=settings).report
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert depths(report)["points"] == 4 * 10**7 - 1 and peak < 2 * 10**6


@pytest.mark.parametrize("seed", range(6))
def test_depths_equal_a_count_of_live_tokens(seed):
    plan = schedule(random_declared_graph(np.random.default_rng(seed), 6))
    for edge in (edge for buffer in plan.buffers for edge in buffer.edges):
        tokens = np.arange(40 * edge.write.tokens)
        written = edge.write.at(tokens)
        assert (edge.read.first.at(tokens) + plan.lag(edge) > written).all()
        for lag in plan.lag(edge), plan.lag(edge) + 7:
            freed = np.searchsorted(edge.read.last.at(tokens) + lag, written, "right")
            assert edge.depth(lag) == (np.searchsorted(written, written, "right") - freed).max()
    assert plan.memory_bits()["buffers"] <= plan.earliest_bits


@pytest.mark.parametrize("kind", [declared.stencil, declared.global_op])
def test_any_wrong_bit_in_a_read_shows_in_the_output(kind):
    middle = kind(declared.source(points=8, o_shape=[1, 2]), bits=5)
    graph = sg.Graph(out=declared.reduction(middle, o_freq=2))
    tokens = sg.encode(graph, np.empty((0, 3))).tokens
    right = evaluate(graph, tokens)["out"]["value"]
    for bit in range(16):
        tokens["source"]["value"][10, 1] ^= 1 << bit
        assert not np.array_equal(evaluate(graph, tokens)["out"]["value"], right)
        tokens["source"]["value"][10, 1] ^= 1 << bit


@pytest.mark.parametrize(("mark", "coding"), [(codecs.BOM_UTF8, "utf-8"), (b"", "utf-16")])
def test_a_file_from_windows_is_kept_and_gives_the_design_again(tmp_path, mark, coding):
    path = tmp_path / "windows.toml"
    path.write_bytes(mark + BLUR.replace("\n", "\r\n").encode(coding))
    first = sg.plan(path, output=tmp_path / "a", settings={"blur.window": (6, 6)})
    path.unlink()
    assert depths(sg.plan(tmp_path / "a").report) == depths(first.report) == {"camera": 13}


JOIN = '[stages.b]\nkind="source"\npoints=7\n[stages.j]\nkind="stencil"\ninputs=["blur","b"]'


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("window", "windw", "'blur'.*'windw'.*'window'"),
        ('kind = "stencil"', 'kind = "stencill"', "'blur'.*kind"),
        ('kind = "stencil"', 'knd = "stencil"', "'blur'.*knd"),
        ('["camera"]', '["camra"]', "'blur'.*inputs.*'camra'"),
        ('["camera"]', '"camera"', "'blur'.*inputs"),
        ('["camera"]', '["camera", "blur"]', "'blur'.*inputs.*cycle"),
        ("stage = 2", "o_freq = 7", "'blur'.*o_freq=7"),
        ("stage = 2", "i_shape = [7, 1]", "'blur'.*i_shape"),
        ("stage = 2", "stage = 0", "'blur'.*stage=0"),
        ("stage = 2", "reuse = [2.5]", "'blur'.*reuse"),
        ("[481, 481]", "[-1, 1]", "'blur'.*window"),
        ("[481, 481]", f"[1, 1]\n{JOIN}", "'j'.*inputs.*equal counts"),
        ("points = 230400", "", "'camera'.*points"),
        ("bits = 8", "bits = true", "'camera'.*bits"),
        ("format = 1", "format = 2", "format = 2"),
        ("format = 1", "", "format = 1"),
        ("[stages.blur]", "[stages.blur", "TOML.*line"),
    ],
)
def test_bad_files_exit_with_2_and_name_the_stage_and_key(tmp_path, capsys, old, new, named):
    (tmp_path / "bad.toml").write_text(BLUR.replace(old, new))
    assert main(["plan", str(tmp_path / "bad.toml"), "-o", str(tmp_path / "out")]) == 2
    assert re.search(named, " ".join(capsys.readouterr().err.split()))


def test_the_limit_on_stages(tmp_path):
    (tmp_path / "deep.toml").write_text(chain_of(MAX_STAGES))
    assert len(sg.plan(tmp_path / "deep.toml").report["buffers"]) == MAX_STAGES - 1
    (tmp_path / "deep.toml").write_text(chain_of(MAX_STAGES + 1))
    with pytest.raises(sg.GraphError, match="more than 1,000 stages"):
        sg.plan(tmp_path / "deep.toml")
    stream = declared.source(points=8)
    with pytest.raises(sg.GraphError, match="more than 1,000 stages"):
        sg.Graph(**{f"out{i}": declared.stencil(stream) for i in range(MAX_STAGES)})
    with pytest.raises(sg.GraphError, match="more than 1,000 stages"):
        functools.reduce(lambda last, _: declared.stencil(last), range(100_000), stream)


def test_any_stage_names_give_verilog_that_runs(tmp_path):
    sources = ["a-b", "a_b", "A_B", "点", "云", "params"]
    text = "format = 1\n"
    for name in sources:
        text += f'[stages."{name}"]\nkind = "source"\npoints = 4\n'
    for name in ["module", "1 */ `x", "1 /* `y", "x" * 300]:
        text += f'[stages."{name}"]\nkind = "stencil"\ninputs = {json.dumps(sources[1:])}\n'
    (tmp_path / "names.toml").write_text(text, encoding="utf-8")
    assert sg.run(tmp_path / "names.toml").report["mismatches"] == 0
