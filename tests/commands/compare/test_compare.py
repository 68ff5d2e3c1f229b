import json
from dataclasses import replace

import numpy as np
import pytest

import streamgrid as sg
from streamgrid import Baseline, NotApplicable, compare
from streamgrid.cli import main

LPDDR4 = {"tech": {"dram": "lpddr4"}, "bandwidth": 25.6 * (1 - 448 / 6246)}
SMALL = {"chunk": 32, "deadline": 32, "k": 4, "leaf": 8, "split": "axis"}
OWN = """
from streamgrid import Baseline, Design

class Oracle(Baseline):
    def design(self):
        points = sum(frame.tokens["points"] for frame in self.study.workloads[0].frames)
        return Design(cycles=points, memory_bits={"all": 5}, energy_pj={"magic": 7.0})
"""


def cloud(points=300, seed=0):
    return np.random.default_rng(seed).random((points, 3))


def doubled():
    return sg.Graph(twice=sg.source(chunk=8).map(lambda p: p.x.steps() * 2))


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_baseline.py").write_text(OWN)
    np.save("cloud.npy", cloud())
    sets = [word for name, value in SMALL.items() for word in ("--set", f"{name}={value}")]
    own = ["--baseline", "own_baseline:Oracle"]
    assert main(["compare", "knn", "cloud.npy", "-o", "out", *sets, *own]) == 0
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    designs, shown = report["designs"], capsys.readouterr().out

    assert set(report["designs_left_out"]) == {"mesorasi", "pointacc", "gscore"}
    assert designs.pop("own_baseline:Oracle")["cycles"] == 300
    for name, row in designs.items():
        assert name in shown
        assert row["basis"] == "modelled"
        assert row["activity"]["distance_units"] == 8
        assert row["memory_bits"] == sum(row["breakdown"]["memory_bits"].values())
        assert row["energy_pj"] == pytest.approx(sum(row["breakdown"]["energy_pj"].values()))
        assert row["energy_with_host_pj"] > row["energy_pj"] > 0
    recall = {name: row["quality"]["recall"] for name, row in designs.items()}
    assert recall["isolated"] < recall["streamgrid"] < recall["split"] <= recall["unsplit"] == 1
    # Only a split needs the host to sort.
    assert "sort" in designs["streamgrid"]["breakdown"]["host_bytes"]
    assert "sort" not in designs["unsplit"]["breakdown"]["host_bytes"]

    alone = sg.run("knn", cloud(), backend="cycle", settings=SMALL, **LPDDR4).report
    assert designs["streamgrid"]["cycles"] == alone["cycles"]["simulated"]
    assert designs["streamgrid"]["energy_pj"] == pytest.approx(alone["energy_pj"]["total"])
    assert (tmp_path / "out" / "compare.png").exists()


def test_only_what_ran_in_rtl_says_so():
    report = compare(doubled, cloud(20), designs=["unsplit"], backend="rtl").report
    bases = {name: row["basis"] for name, row in report["designs"].items()}
    assert bases == {"unsplit": "modelled", "streamgrid": "checked in RTL"}


def test_a_range_search_is_cut_at_its_radius():
    def near(radius):
        points = sg.source(chunk=16, leaf=4, deadline=None, split="axis")
        return sg.Graph(count=sg.range_search(points, radius=radius, k=8).count)

    rows = [
        compare(near, cloud(), designs="unsplit", settings={"radius": radius}).report["designs"]
        for radius in (0.001, 1.0)
    ]
    tight, wide = (row["unsplit"]["activity"]["distance_evaluations"] for row in rows)
    assert tight < 300 * 16 < wide
    assert rows[0]["streamgrid"]["quality"] == {"recall": 1}


def test_empty_and_tiny_frames():
    frames = [cloud(40), np.empty((0, 3)), np.full((3, 3), np.nan), cloud(1), np.zeros((40, 3))]
    designs = compare("knn", frames, settings=SMALL).report["designs"]
    assert all(row["cycles"] > 0 and np.isfinite(row["energy_pj"]) for row in designs.values())


def test_a_baseline_may_build_on_another_or_decline():
    class Halved(Baseline):
        def design(self):
            base = self.study.design("unsplit")
            return replace(base, cycles=base.cycles // 2)

    class Fussy(Baseline):
        def design(self):
            raise NotApplicable("needs a full moon")

    designs = compare(doubled, cloud(64), baselines=[Halved]).report["designs"]
    assert designs["Halved"]["cycles"] == designs["unsplit"]["cycles"] // 2
    with pytest.raises(sg.InputError, match="Fussy does not apply: it needs a full moon"):
        compare(doubled, cloud(64), baselines=[Fussy])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"designs": ["tigers"]}, "design=tigers is unknown. Use double_buffered"),
        ({"designs": ["tigris"]}, "tigris does not apply: it needs a search"),
        ({"baselines": ["json:loads"]}, "not a subclass of Baseline"),
        ({"baselines": ["no_such_module:Mine"]}, "cannot be loaded"),
        ({"bandwidth": 0}, "--bandwidth"),
        ({"backend": "gpu"}, "Use rtl or cycle"),
    ],
)
def test_bad_requests(options, message, tmp_path):
    with pytest.raises(sg.InputError, match=message):
        compare(doubled, cloud(8), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_streamed_odometry_takes_an_eighth_of_the_memory_of_a_whole_frame(data):
    scans = data / "lidar/kitti_00/velodyne"
    streamed = {"settings": {"references": "streamed"}, "limit": 2}
    designs = sg.compare("odometry", scans, designs="unsplit", **streamed).report["designs"]
    assert designs["streamgrid"]["memory_bits"] < designs["unsplit"]["memory_bits"] / 8
    assert designs["streamgrid"]["quality"]["agreement"] == 1


def test_a_finished_graph_loses_its_deadline_too():
    found = sg.knn(sg.source(chunk=64, split="axis"), k=8, deadline=16)
    designs = sg.compare(sg.Graph(near=found.index), cloud(128), designs="split").report["designs"]
    assert designs["streamgrid"]["quality"]["recall"] < designs["split"]["quality"]["recall"] == 1


def test_one_chunk_takes_units_that_do_not_divide_the_frame():
    def pinned(chunk=48):
        return sg.Graph(near=sg.knn(sg.source(chunk=chunk), k=4, units=48).index)

    for pipeline, settings in ((pinned, {}), ("knn", {"chunk": 48, "units": 48, "k": 4})):
        report = sg.compare(pipeline, cloud(128), designs="one_chunk", settings=settings).report
        assert report["designs"]["one_chunk"]["quality"]["recall"] == 1
