"""`explore --minimise energy`, against a sweep of the whole space."""

import csv
import json

import numpy as np
import pytest
from matplotlib.figure import Figure

import streamgrid as sg
from streamgrid.cli import main
from streamgrid.cloud.scenes import street_scan
from streamgrid.commands.explore.floor import least_energy
from streamgrid.commands.explore.goal import Goal
from streamgrid.commands.explore.outputs import draw_front
from streamgrid.commands.job import prepare

SCAN = street_scan(0, beams=8, columns=40, strays=0)
FIXED = {"k": 4, "engine": "tiles", "chunk": 32, "leaf": 4}
SPACE = {"split": ["azimuth", "serial"], "window": [1, 3, 5], "deadline": [8, 24, 160]}
QUICK = {"settings": FIXED, "workers": 0, "target": sg.Target(solver_seconds=0)}


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    sg.explore("knn", SCAN, folder, sweep=SPACE, **QUICK)
    with (folder / "sweep.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def energy(point):
    return float(point["energy_with_host_pj"])


@pytest.mark.parametrize(
    ("least", "most_bits", "most_runs"), [(0.5, None, 9), (0.9, None, 17), (0.5, 8000, 17)]
)
def test_it_finds_the_least_energy_of_everything(everything, least, most_bits, most_runs):
    allowed = [row for row in everything if int(row["memory_bits"]) <= (most_bits or np.inf)]
    expected = min((row for row in allowed if float(row["recall"]) >= least), key=energy)
    goal = {"min_quality": least, "max_memory_bits": most_bits, "minimise": "energy"}
    report = sg.explore("knn", SCAN, space=SPACE, **goal, **QUICK).report
    assert energy(report["best"]) == energy(expected)
    assert report["exploration"]["evaluations"] <= most_runs
    assert report["best"] in report["front"]
    steps = np.diff(
        [[point["quality"]["recall"], energy(point)] for point in report["front"]], axis=0
    )
    assert (steps > 0).all()


def lowest(compact=False):
    z = sg.source(chunk=8, split="axis").z
    return sg.Graph(low=z.reduce("min"), z=z.filter(lambda z: z > 0).compact() if compact else z)


@pytest.mark.parametrize("tech", [None, {"dram": "ddr4"}, {"dram_bit_pj": 3}])
@pytest.mark.parametrize("compact", [False, True])
def test_the_floor_is_the_host_and_the_ports_that_always_send(tech, compact):
    options = {"inputs": [SCAN, SCAN.points[:13]], "settings": {"compact": compact}, "tech": tech}
    report = sg.run(lowest, backend="cycle", **options).report
    off_chip = (
        report["energy_with_host_pj"] - report["energy_pj"]["total"] + report["energy_pj"]["dram"]
    )
    floor = least_energy(prepare(lowest, **options))
    assert 0 < floor < off_chip * 0.999 if compact else floor == pytest.approx(off_chip)


def test_a_host_function_that_sends_less_than_its_frames_has_no_floor_above_its_energy():
    class Few(sg.Pipeline):
        def graph(self):
            return lowest()

        def host(self, backend, frames, graph):
            return backend.run(graph, [frames[0].points[:8]])[0]

    assert least_energy(prepare(Few(), SCAN)) <= energy(sg.run(Few(), SCAN, backend="cycle").report)


def test_the_summary_and_the_page_say_where_the_energy_goes(tmp_path, capsys):
    np.save(tmp_path / "scan.npy", SCAN.points)
    words = ["explore", "knn", str(tmp_path / "scan.npy"), "-o", str(tmp_path), "--workers", "0"]
    words += [f"--set={name}={value}" for name, value in FIXED.items()]
    words += ["--set=split=axis", "--set=window=1", "--space=deadline=8,32", "--minimise=energy"]
    assert main([*words, "--min-quality", "0.999"]) == 1
    assert json.loads((tmp_path / "report.json").read_text())["best"]["settings"]["deadline"] == 32
    assert main([*words, "--min-quality", "0.1"]) == 0
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert "the least energy with the host, at a quality of 0.1" in text
        assert "J: compute " in text


def test_the_picture_starts_with_energy_in_the_unit_that_it_names(monkeypatch):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.extend(figure.axes))
    point = {"quality": {"recall": 1}, "memory_bits": 8, "cycles": 9, "energy_with_host_pj": 2e6}
    draw_front(None, [point], [point], point, Goal(minimise="energy"))
    assert drawn[0].get_xlabel() == "energy with the host, µJ"
    assert [dots.get_offsets()[0, 0] for dots in drawn[0].collections] == [2, 2, 2]
