import os
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import streamgrid as sg
from streamgrid.pipelines.splat.gaussians import knot_scene
from streamgrid.report.drawing import layout
from streamgrid.report.drawing.explain import bottleneck, largest_buffer
from streamgrid.report.page import render_page
from tests.conformance.cases.declared import random_declared_graph

HOSTILE = "<script>alert('&')</script>"
POINTS = np.random.default_rng(0).normal(size=(200, 3))
SMALL = {"chunk": 16, "leaf": 4, "k": 2, "deadline": 8, "split": "axis", "engine": "tiles"}


@pytest.fixture(scope="module")
def visit():
    """Opens a folder's page; gives it with what it logged and what it asked for."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def open_page(folder):
            page, events = browser.new_page(), []
            for event in ("console", "pageerror", "dialog", "request"):
                page.on(event, lambda seen: events.append(getattr(seen, "url", seen)))
            page.goto((folder / "report.html").as_uri())
            assert events == [page.url]
            return page

        yield open_page
        browser.close()


def test_the_main_jobs_page_is_whole_and_offline(visit, tmp_path):
    report = sg.run("denoise", POINTS, tmp_path, backend="cycle").report
    page = visit(tmp_path)
    assert page.eval_on_selector("img", "image => image.naturalWidth") > 0
    shown = page.inner_text("body")
    assert all(row["name"] in shown for row in (*report["stages"], *report["buffers"]))
    assert f"{report['cycles']['simulated']:,}" in shown


@pytest.mark.parametrize("most_straightened", [10_000, 0])
def test_a_large_graph_fits_and_no_box_or_label_hides_another(
    visit, tmp_path, monkeypatch, most_straightened
):
    monkeypatch.setattr(layout, "_MOST_STRAIGHTENED", most_straightened)
    report = sg.plan(random_declared_graph(np.random.default_rng(1), 50), None, tmp_path).report
    page = visit(tmp_path)
    script = (
        "all => all.map(e => e.getBoundingClientRect()).map(r => [r.x, r.y, r.right, r.bottom])"
    )
    low, high = np.split(np.array(page.eval_on_selector_all("svg > g", script)), 2, axis=1)
    assert len(low) > len(report["stages"]) > 50
    apart = (low[:, None] >= high).any(axis=2)
    assert (apart | apart.T | np.eye(len(low), dtype=bool)).all()
    assert 0 < low[:, 0].min() < high[:, 0].max() < page.viewport_size["width"]
    assert (high - low)[:, 1].min() >= 12


def test_a_plan_has_its_cloud_and_the_energy_of_a_period(visit, tmp_path):
    graph = sg.Graph(high=sg.source(chunk=50, split="serial").z > 0)
    planned = sg.plan(graph, POINTS, tmp_path).report["stages"]
    page = visit(tmp_path)
    assert page.eval_on_selector("img[alt='cloud.png']", "image => image.naturalWidth") > 0
    assert "energy a period" in page.inner_text("body")
    run = sg.run(graph, POINTS, backend="cycle").report["energy_pj"]
    # A run is also clocked, and moves a few words of filler, while it drains.
    estimate = 4 * sum(stage["period_energy"] for stage in planned)
    assert estimate == pytest.approx(run["total"] - run["dram"], rel=0.05)


def test_a_comparison_says_what_it_left_out_and_what_stalled(visit, tmp_path):
    report = sg.compare("knn", POINTS, tmp_path, settings=SMALL, bandwidth=1).report
    page = visit(tmp_path)
    shown = page.inner_text("body")
    assert all(name in shown for name in (*report["designs"], *report["designs_left_out"]))
    assert "held up by" in shown
    assert page.locator("img").count() == 2


def test_an_exploration_gives_its_command_and_admits_a_miss(visit, tmp_path):
    study = {"min_quality": 0.999, "settings": SMALL, "space": {"window": [1, 3]}, "workers": 0}
    with pytest.raises(sg.CheckError):
        sg.explore("knn", POINTS, tmp_path, seed=3, **study)
    page = visit(tmp_path)
    assert "short of 0.999: window=3" in page.inner_text(".warning")
    assert re.search("streamgrid run knn .* --set window=3 .* --seed 3", page.inner_text("body"))
    assert page.locator("img[alt='front.png']").count() == 1


def test_a_routed_design_shows_its_clock_and_its_share_of_the_device():
    result = sg.plan(sg.Graph(x=sg.source().x), POINTS)
    path = {"stages": ["points", "x"], "logic_ns": 4.0, "routing_ns": 6.0}
    figures = {"device": "ecp5-25", "tool": "Yosys", "luts": 50, "capacity": {"luts": 200}}
    figures |= {"fmax_mhz": 100.0, "speed_grade": 8, "critical_path": path}
    figures["stages"] = [{"name": "points", "luts": 50}]
    page = render_page({**result.report, "synthesis": figures}, result.plans, [])
    assert all(words in page for words in ("25% of its LUTs", "100.0 MHz", "through points, x"))


def test_each_view_keeps_its_pictures_together_and_the_rest_are_counted(visit, tmp_path):
    sg.run("splat", knot_scene(0, 20), tmp_path, backend="cycle", settings={"orbit": 5, "width": 8})
    page = visit(tmp_path)
    first = page.locator("figcaption").all_inner_texts()[:3]
    assert first == ["image_exact_000.png", "image_000.png", "difference_000.png"]
    assert "The folder has 3 more." in page.inner_text("body")


def test_names_stay_text(visit, tmp_path):
    np.save(tmp_path / "<script>.npy", POINTS)
    graph = sg.Graph(**{HOSTILE: sg.source(HOSTILE).map(lambda p: p.x, name=HOSTILE)})
    sg.run(graph, tmp_path / "<script>.npy", tmp_path / "out", backend="cycle")
    page = visit(tmp_path / "out")
    assert page.locator("script").count() == 0
    assert HOSTILE in page.inner_text("body")
    assert "<script>.npy" in page.inner_text("body")


def test_a_plan_explains_itself():
    (plan,) = sg.plan("knn", POINTS).plans
    assert "limited by knn.scan, busy in 8,192 of every 8,192" in bottleneck(plan)
    assert "2,048 tokens of 58 bits: 1,536 that knn.scan needs at once" in largest_buffer(plan)


def test_a_graph_and_a_plan_show_in_a_notebook():
    graph = sg.Graph(out=sg.source(HOSTILE).x)
    for markup in (graph._repr_svg_(), sg.plan(graph, POINTS).plans[0]._repr_html_()):
        words = "".join(ElementTree.fromstring(f"<div>{markup}</div>").itertext())
        assert HOSTILE in words
