"""Users' scripts, modules and folders as pipelines."""

import json

import numpy as np
import pytest

import streamgrid as sg

CLOUD = np.arange(30.0).reshape(10, 3)
SCRIPT = """
import streamgrid as sg

def banded(bands=((0, 4), (9, 20))):
    assert all(isinstance(band, tuple) for band in bands)
    heights = sg.source(chunk=4, split="serial", resolution=1).z
    return sg.Graph(height_offsets=heights.map(lambda z: z.steps().clip(*bands[1])))
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "banded.py").write_text(SCRIPT)
    return tmp_path / "banded.py"


def test_a_folder_gives_nested_settings_back_as_they_were(script, tmp_path):
    first = sg.plan(script, CLOUD, tmp_path / "out")
    assert sg.plan(tmp_path / "out", CLOUD).report["settings"] == first.report["settings"]


@pytest.mark.parametrize("damage", [{"design": {}}, {"design": 3}, {"settings": []}])
def test_a_damaged_folder_is_refused(script, tmp_path, damage):
    sg.plan(script, CLOUD, tmp_path / "out")
    path = tmp_path / "out" / "report.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(sg.InputError, match=r"damaged|not a StreamGrid report"):
        sg.plan(tmp_path / "out", CLOUD)


def test_a_saved_cloud_keeps_an_output_whatever_its_name(script, tmp_path):
    result = sg.run(script, CLOUD, backend="cycle", save=tmp_path / "saved.ply")
    saved = sg.read(tmp_path / "saved.ply")["height_offsets"]
    assert saved.tolist() == result.outputs["height_offsets"].tolist()


def test_a_syntax_error_in_an_import_is_blamed_on_the_importing_line(tmp_path):
    (tmp_path / "broken_helper.py").write_text("\n" * 40 + "def (:\n")
    (tmp_path / "mine.py").write_text("\nimport broken_helper\n")
    with pytest.raises(sg.InputError, match=r"mine.py, line 2: .*broken_helper.py, line 41"):
        sg.plan(tmp_path / "mine.py")


def test_an_engine_whose_module_fails_is_named(tmp_path, monkeypatch):
    (tmp_path / "broken_engine.py").write_text("undefined_name\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(sg.InputError, match="broken_engine:Scan cannot be loaded: NameError"):
        sg.plan("knn", CLOUD, settings={"engine": "broken_engine:Scan"})
