import inspect
import json
import pickle
import struct
import sys

import numpy as np
import pytest

from streamgrid.cloud.files import info, read, read_frames
from streamgrid.errors import InputError, ToolError

mcap = pytest.importorskip("mcap.writer")
typesys = pytest.importorskip("rosbags.typesys")
rosbag1, rosbag2 = (pytest.importorskip(f"rosbags.rosbag{version}") for version in (1, 2))

ROS1, ROS2 = map(typesys.get_typestore, [typesys.Stores.ROS1_NOETIC, typesys.Stores.ROS2_HUMBLE])
PACKETS = {
    "velodyne_msgs/msg/VelodynePacket": "time stamp\nuint8[1206] data",
    "velodyne_msgs/msg/VelodyneScan": "std_msgs/Header header\nVelodynePacket[] packets",
    "ouster_ros/msg/PacketMsg": "uint8[] buf",
}
for store in (ROS1, ROS2):
    for name, definition in PACKETS.items():
        store.register(typesys.get_types_from_msg(definition, name))
DATATYPES = {"u1": 2, "u2": 4, "u4": 6, "f4": 7, "f8": 8}
XYZ = np.dtype([(axis, "<f4") for axis in "xyz"])
FORMS = ["a.bag", "ros2", "ros1.mcap", "ros2.mcap", "plain.mcap", "split"]


def stamped(types):
    sequence = {"seq": 0} if types is ROS1 else {}
    stamp = types.types["builtin_interfaces/msg/Time"](0, 0)
    return types.types["std_msgs/msg/Header"](**sequence, stamp=stamp, frame_id="lidar")


def cloud(rows, padding=0, **changes):
    """Makes a PointCloud2 of an image of records, with `padding` bytes after each of its rows."""

    def message(types):
        field = types.types["sensor_msgs/msg/PointField"]
        fields = [
            field(name, offset, DATATYPES[dtype.base.str[1:]], int(np.prod(dtype.shape)))
            for name, (dtype, offset) in rows.dtype.fields.items()
        ]
        values = {
            "height": rows.shape[0],
            "width": rows.shape[1],
            "fields": fields,
            "is_bigendian": rows.dtype[0].str[0] == ">",
            "point_step": rows.itemsize,
            "row_step": rows.itemsize * rows.shape[1] + padding,
            "data": np.frombuffer(
                b"".join(row.tobytes() + b"\xff" * padding for row in rows), "u1"
            ),
        }
        kind = types.types["sensor_msgs/msg/PointCloud2"]
        return kind(header=stamped(types), is_dense=False, **values | changes)

    return message


def point(x):
    return cloud(np.array([[(x, 0, 0)]], XYZ))


def text(words):
    return lambda types: types.types["std_msgs/msg/String"](words)


def record(path, entries):
    """Write `entries`, each a topic, a time and what makes its message, as the name says."""
    if path.name == "split":
        path.mkdir()
        (path / "metadata.yaml").write_text("")
        record(path / "part_9.mcap", entries[: len(entries) // 2])
        record(path / "part_10.mcap", entries[len(entries) // 2 :])
        return path
    types = ROS1 if path.name in ("a.bag", "ros1.mcap") else ROS2
    serialize = types.serialize_ros1 if types is ROS1 else types.serialize_cdr
    messages = [(topic, time, make(types)) for topic, time, make in entries]
    kinds = {topic: message.__msgtype__ for topic, _, message in messages}
    rows = [(topic, time, bytes(serialize(m, m.__msgtype__))) for topic, time, m in messages]
    if path.suffix == ".mcap":
        return record_mcap(path, kinds, rows, "ros1" if types is ROS1 else "cdr")
    newer = {"version": 8} if "version" in inspect.signature(rosbag2.Writer).parameters else {}
    with rosbag1.Writer(path) if types is ROS1 else rosbag2.Writer(path, **newer) as bag:
        opened = {t: bag.add_connection(t, kind, typestore=types) for t, kind in kinds.items()}
        for topic, time, content in rows:
            bag.write(opened[topic], time, content)
    return path


def record_mcap(path, kinds, rows, encoding):
    bare = ["use_chunking", "use_statistics", "repeat_channels", "repeat_schemas"]
    with path.open("wb") as file:
        options = dict.fromkeys(bare, False) if path.stem == "plain" else {"chunk_size": 500}
        writer = mcap.Writer(file, **options)
        writer.start()
        channels = {}
        for topic, kind in kinds.items():
            name = kind.replace("/msg", "") if encoding == "ros1" else kind
            schema = writer.register_schema(name, "", b"")
            channels[topic] = writer.register_channel(topic, encoding, schema)
        for topic, time, content in rows:
            writer.add_message(channels[topic], time, content, time)
        writer.finish()
    return path


@pytest.mark.parametrize("form", FORMS)
def test_frames_in_any_order_though_their_times_repeat(tmp_path, form):
    entries = [("/points", 1000 + index // 3, point(index)) for index in range(200)]
    frames = read_frames(record(tmp_path / form, [("/log", 1, text("on")), *entries]))
    order = [0, 1, 120, 100, 101, 199, 70, 3, 170, 198]
    assert [frames[index].points[0, 0] for index in order] == order
    assert [frame.points[0, 0] for frame in frames] == list(range(200))
    assert all(path.is_file() for path in frames.paths)


def test_a_recording_can_be_sent_to_a_worker_while_it_is_read(tmp_path):
    from streamgrid.cloud.files.formats import open_recording
    from streamgrid.cloud.files.options import ReadOptions

    path = record(tmp_path / "a.bag", [("/points", 1 + x, point(x)) for x in range(3)])
    frames = open_recording(path, ReadOptions())
    assert frames[0].points[0, 0] == 0
    assert pickle.loads(pickle.dumps(frames))[2].points[0, 0] == 2


@pytest.mark.parametrize("order", "<>")
def test_an_organised_cloud_with_padding_everywhere(tmp_path, order):
    formats = ["f4", "f4", "f4", "f4", "u2", "f8", "3u1"]
    layout = {
        "names": ["x", "y", "z", "rgb", "ring", "timestamp", "echoes"],
        "formats": [np.dtype(each).newbyteorder(order) for each in formats],
        "offsets": [0, 4, 8, 16, 20, 22, 33],
        "itemsize": 40,
    }
    rows = np.zeros((2, 3), np.dtype(layout))
    rows["x"] = [[0, 1, np.nan], [3, 4, 5]]
    rows["rgb"] = np.uint32(0x0A141E).view(np.float32)
    rows["ring"], rows["timestamp"], rows["echoes"] = [[0], [300]], 1.7e9 + 0.25, [1, 2, 3]
    frame = read(record(tmp_path / "a.bag", [("/points", 1, cloud(rows, padding=7))]))
    np.testing.assert_array_equal(frame.points[:, 0], [0, 1, np.nan, 3, 4, 5])
    assert frame.headers[0].image_shape == (2, 3)
    assert frame["color"].tolist() == [[10, 20, 30]] * 6
    assert frame["ring"].tolist() == [0, 0, 0, 300, 300, 300]
    assert (frame["time"][5], frame["echoes"][5].tolist()) == (1.7e9 + 0.25, [1, 2, 3])


@pytest.mark.parametrize(
    ("shape", "changes", "expected"),
    [
        ((2, 2), {"row_step": 0}, 4),
        ((1, 2), {"row_step": 1200}, 2),
        ((1, 0), {}, 0),
        ((0, 0), {"fields": []}, 0),
        ((1, 2), {"width": 3}, "message 0 on /p: its 1 × 3 points of 12 bytes need 36"),
        ((1, 2), {"width": 1, "row_step": 12}, "need 12 bytes, but it has 24"),
        ((1, 2), {"width": 3, "point_step": 8}, "'z' ends past"),
        ((1, 2), {"width": 2**31}, "beyond the limit"),
    ],
)
def test_careless_publishers(tmp_path, shape, changes, expected):
    path = record(tmp_path / "ros2.mcap", [("/p", 1, cloud(np.ones(shape, XYZ), **changes))])
    if isinstance(expected, int):
        assert read(path).points.tolist() == [[1, 1, 1]] * expected
    else:
        with pytest.raises(InputError, match=expected):
            read(path)


def test_topics_are_listed_until_one_is_named(tmp_path):
    entries = [("/front", 1, point(1)), ("/rear", 2, point(2)), ("/log", 3, text("on"))]
    path = record(tmp_path / "ros2", entries)
    with pytest.raises(InputError, match=r"several topics.*--topic: /front \(1 of .*/rear"):
        read(path)
    with pytest.raises(InputError, match="no frames on '/log'"):
        read(path, topic="/log")
    assert read(next(path.glob("*.db3")), topic="rear").points[0, 0] == 2
    with pytest.raises(InputError, match=r"no PointCloud2.*/log \(1 of std_msgs/msg/String"):
        read(record(tmp_path / "a.bag", entries[2:]))


@pytest.mark.parametrize(
    ("form", "repair"),
    [("a.bag", "rosbag reindex"), ("ros2", "ros2 bag reindex"), ("ros2.mcap", "mcap recover")],
)
def test_a_recording_cut_short(tmp_path, form, repair):
    path = record(tmp_path / form, [("/points", 1 + x, point(x)) for x in range(100)])
    file = next(path.glob("*.db3")) if path.is_dir() else path
    whole = file.read_bytes()
    for length in (5, len(whole) // 2, len(whole) - 30):
        file.write_bytes(whole[:length])
        with pytest.raises(InputError, match=f"cut short or damaged.*{repair}"):
            info(path)


def velodyne_scan(numbers):
    """A VLP-16's packets, at 75 a turn. Packet `n` sees everything at n + 1 metres."""

    def packet(types, number):
        returns = struct.pack("<HB", 500 * (number + 1), 7) * 32
        angles = [(12 * number + block) * 40 % 36000 for block in range(12)]
        blocks = b"".join(struct.pack("<HH", 0xEEFF, angle) + returns for angle in angles)
        payload = blocks + struct.pack("<IBB", number * 1327, 0x37, 0x22)
        stamp = types.types["builtin_interfaces/msg/Time"](5, number * 1_327_104)
        return types.types["velodyne_msgs/msg/VelodynePacket"](stamp, np.frombuffer(payload, "u1"))

    return lambda types: types.types["velodyne_msgs/msg/VelodyneScan"](
        stamped(types), [packet(types, number) for number in numbers]
    )


@pytest.mark.parametrize("form", ["a.bag", "ros2"])
def test_velodyne_packets_become_turns_however_the_messages_divide_them(tmp_path, form):
    parts = [range(50), range(0), range(50, 120)]
    entries = [("/packets", 1 + time, velodyne_scan(part)) for time, part in enumerate(parts)]
    ranges = [
        np.linalg.norm(turn.points, axis=1)
        for turn in read_frames(record(tmp_path / form, entries))
    ]
    seen = [np.unique(np.rint(each[np.isfinite(each)])).tolist() for each in ranges]
    assert seen == [list(range(1, 76)), list(range(76, 121))]


def ouster_packet(number, spare):
    """A LEGACY packet of 16 beams, at 32 a turn. Turn `n` sees everything at n + 1 metres."""
    turn, first = divmod(16 * number, 512)
    returns = struct.pack("<I8x", 1000 * (turn + 1)) * 16
    heads = (struct.pack("<QHH4x", number, first + column, turn) for column in range(16))
    payload = b"".join(head + returns + b"\xff" * 4 for head in heads) + bytes(spare)
    return lambda types: types.types["ouster_ros/msg/PacketMsg"](np.frombuffer(payload, "u1"))


@pytest.mark.parametrize(("form", "spare"), [("a.bag", 1), ("split", 0)])
def test_ouster_packets_take_their_metadata_from_the_bag(tmp_path, form, spare):
    angles = {"beam_altitude_angles": [0] * 16, "beam_azimuth_angles": [0] * 16}
    metadata = json.dumps({"prod_line": "OS-1-16", "lidar_mode": "512x10"} | angles)
    entries = [("/os/lidar_packets", 2 + n * 3_125_000, ouster_packet(n, spare)) for n in range(96)]
    entries.append(("/os/imu_packets", 10**9, ouster_packet(0, 0)))
    with pytest.raises(InputError, match="--metadata FILE"):
        read(record(tmp_path / "ros2.mcap", entries))
    turns = read(record(tmp_path / form, [("/os/metadata", 1, text(metadata)), *entries]))
    ranges = np.linalg.norm(turns.to_dense()[..., :2], axis=2)
    both = record(tmp_path / "ros1.mcap", [("/os/points", 1, point(5)), *entries])
    assert read(both).points.tolist() == [[5, 0, 0]]
    np.testing.assert_allclose(ranges, np.repeat([[1], [2], [3]], 512 * 16, axis=1), atol=1e-3)


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "streamgrid.cloud.files.e57", raising=False)
    monkeypatch.setitem(sys.modules, "pye57", None)
    (tmp_path / "a.e57").write_text("-")
    with pytest.raises(ToolError, match=r"pye57.*streamgrid\[sensors\]"):
        read(tmp_path / "a.e57")


@pytest.mark.parametrize(
    ("name", "frames", "points"), [("cows.bag", 4, 11612), ("ouster_os1_64.mcap", 2, 2 * 64 * 2048)]
)
def test_real_recordings(data, name, frames, points):
    summary = info(data / "recordings" / name)
    assert (summary.frames, summary.points) == (frames, points)
