import os
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import streamgrid as sg
from streamgrid.dataflow.drawing.explain import bottleneck, largest_buffer
from tests.conformance.cases.declared import random_declared_graph

HOSTILE = "<script>alert('&')</script>"
POINTS = np.random.default_rng(0).normal(size=(200, 3))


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


def test_boxes_of_a_large_graph_do_not_overlap(visit, tmp_path):
    report = sg.plan(random_declared_graph(np.random.default_rng(1), 50), None, tmp_path).report
    script = "boxes => boxes.map(box => [box.x.baseVal.value, box.y.baseVal.value])"
    corners = np.array(visit(tmp_path).eval_on_selector_all("g > rect", script))
    assert len(corners) == len(report["stages"]) > 50
    apart = (np.abs(corners[:, None] - corners) >= [150, 24]).any(axis=2)
    assert (apart | np.eye(len(corners), dtype=bool)).all()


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
