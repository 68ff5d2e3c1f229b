import json
import struct

import h5py
import numpy as np
import pytest

from streamgrid import InputError
from streamgrid.training import load_data
from streamgrid.training.datasets.meshes import read_mesh

RNG = np.random.default_rng(0)
# A unit square, and beside it a triangle of three times its area. ModelNet runs the counts on.
MESH = "OFF7 2 0\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n0 0 5\n3 0 5\n0 2 5\n4 0 1 2 3\n3 4 5 6\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def table(rows, delimiter=" "):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows.tolist())


def test_modelnet_meshes_are_sampled_by_area(tmp_path):
    for name in ("bed/train/bed_1", "bed/test/bed_2", "sofa/train/sofa_1"):
        write(tmp_path / f"{name}.off", MESH)
    for hidden in ("._a_train.h5", "._a_shape_names.txt", "x/train/._1.off", ".old/train/1.off"):
        write(tmp_path / hidden, "not data")
    found = load_data(tmp_path, points=2000)
    assert found.class_names == ("bed", "sofa") and found.train.labels.tolist() == [0, 1]
    assert (found.test.points[0, :, 2] > 0).mean() == pytest.approx(0.75, abs=0.03)
    write(tmp_path / "bed/train/bed_3.off", MESH.replace("4 5 6", "4 5 7"))
    with pytest.raises(InputError, match=r"bed_3\.off has a face with a vertex outside"):
        load_data(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff# a note\r\nOFF\r\n3 1 0\r\n0 0 0\r\n1 0 0\r\n0 1 0\r\n3 0 1 2\r\n".encode(),
        b"nOFF\n3\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2 255 0 0\n",
        b"OFF BINARY\n" + struct.pack(">3i9f5i", 3, 1, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 3, 0, 1, 2, 0),
    ],
    ids=["marked", "dimension", "binary"],
)
def test_a_mesh_in_any_form_gives_its_triangles(content, tmp_path):
    (tmp_path / "a.off").write_bytes(content)
    assert read_mesh(tmp_path / "a.off").tolist() == [[[0, 0, 0], [1, 0, 0], [0, 1, 0]]]


def test_modelnet_text(tmp_path):
    write(tmp_path / "modelnet10_shape_names.txt", "bed\nnight_stand\n")
    write(tmp_path / "modelnet10_train.txt", "night_stand_0001\nbed_0001\n")
    write(tmp_path / "modelnet10_test.txt", "bed_0002\n")
    for name in ("night_stand/night_stand_0001", "bed/bed_0001", "bed/bed_0002"):
        write(tmp_path / f"{name}.txt", table(RNG.random((20, 6)), ","))
    found = load_data(tmp_path, points=8)
    assert found.train.labels.tolist() == [1, 0] and found.test.points.shape == (1, 8, 3)
    (tmp_path / "bed/bed_0002.txt").unlink()
    with pytest.raises(InputError, match=r"bed_0002\.txt is listed, but missing"):
        load_data(tmp_path)


@pytest.mark.parametrize("numbered_apart", [False, True])
def test_both_releases_of_shapenet_part(numbered_apart, tmp_path):
    write(tmp_path / "synsetoffset2category.txt", "Bag\t027\nCap\t029\n")
    for split, synset in (("train", "027"), ("val", "029"), ("test", "029")):
        listing = tmp_path / f"train_test_split/shuffled_{split}_file_list.json"
        write(listing, json.dumps([f"shape_data/{synset}/{split}"]))
        points = RNG.random((12, 6))
        points[:, 0] = np.arange(12)
        parts = (np.arange(12) >= 6)[:, None]
        if numbered_apart:
            write(tmp_path / synset / f"points/{split}.pts", table(points[:, :3]))
            write(tmp_path / synset / f"points_label/{split}.seg", table(parts + 1))
        else:
            rows = np.hstack([points, parts + 2 * (synset == "029")])
            write(tmp_path / synset / f"{split}.txt", table(rows))
    found = load_data(tmp_path, "segment", points=24)
    assert found.class_names == ("Bag", "Cap") and found.parts_of_classes() == ((0, 1), (2, 3))
    assert np.array_equal(found.test.parts[0], 2 + (found.test.points[0, :, 0] > 0))


def test_hdf5(tmp_path):
    for split in ("train", "val", "test"):
        write(tmp_path / f"._{split}0.h5", "not data")
    for name in ("ply_data_train0", "ply_data_val0", "ply_data_test0"):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["data"], file["label"] = RNG.random((2, 9, 3)), np.array([[0], [1]], np.uint8)
            file["pid"] = np.arange(18).reshape(2, 9) // 5
    write(tmp_path / "all_object_categories.txt", "Bag\t027\nCap\t029\n")
    found = load_data(tmp_path, "segment")
    assert (len(found.train), found.class_names, len(found.part_names)) == (4, ("Bag", "Cap"), 4)
    write(tmp_path / "ply_data_test0.h5", "not HDF5")
    with pytest.raises(InputError, match="damaged"):
        load_data(tmp_path)


@pytest.mark.parametrize(
    ("changes", "task", "message"),
    [
        ({"test_labels": None}, "classify", "no array 'test_labels'"),
        ({}, "segment", "no array 'train_parts'"),
        (
            {"train_labels": np.array([0, 2])},
            "classify",
            r"hold 2 \(shape 1\), which is out of range",
        ),
        ({"test_labels": np.array([-1, 0])}, "classify", "out of range"),
        ({"train_labels": np.array([0.5, 1])}, "classify", "need to be integers"),
        ({"train_labels": np.array([0])}, "classify", r"of shape \(2,\)"),
        ({"train_points": np.zeros((2, 9, 2))}, "classify", "shapes × points × 3"),
        ({"test_points": np.full((2, 9, 3), np.nan)}, "classify", "NaN"),
        ({"class_names": np.array([{}, {}])}, "classify", "pickle"),
    ],
)
def test_a_bad_archive_is_refused(changes, task, message, tmp_path):
    arrays = {"class_names": np.array(["a", "b"])}
    for split in ("train", "test"):
        arrays |= {f"{split}_points": RNG.random((2, 9, 3)), f"{split}_labels": np.array([0, 1])}
    np.savez(tmp_path / "set.npz", **{n: v for n, v in (arrays | changes).items() if v is not None})
    with pytest.raises(InputError, match=message):
        load_data(tmp_path / "set.npz", task)


def test_what_is_no_data_set_is_refused(tmp_path):
    for path, message in ((tmp_path, "not a data set"), (tmp_path / "x.npz", "does not exist")):
        with pytest.raises(InputError, match=message):
            load_data(path)
    with pytest.raises(InputError, match="task=detect is unknown"):
        load_data(task="detect")


def test_the_real_sets(data):
    modelnet = load_data(data / "modelnet10.npz")
    assert (len(modelnet.train), len(modelnet.test), len(modelnet.class_names)) == (3991, 908, 10)
    planes = load_data(data / "shapenet_planes.npz", "segment")
    assert planes.parts_of_classes() == ((0, 1), (0, 1))
