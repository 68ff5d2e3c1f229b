import ctypes
from pathlib import Path

import numpy as np

import streamgrid as sg
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.rtl_templates.export.driver import driver_files
from streamgrid.rtl_templates.verilog import emit
from tests.rtl_templates.designs import QUICK_MAKE, output_of, sampler, write

HERE = Path(__file__).parent
STRICT_C99 = ["gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


def test_a_c_program_gets_what_run_gives_and_changes_a_parameter_between_frames(tmp_path):
    cloud = np.random.default_rng(1).normal(size=(23, 3))
    sg.build(sampler, cloud, tmp_path, top="sampler", control="axi-lite", bus_bits=64)
    folder, sources = tmp_path / "rtl", ["driver/sampler.c", "driver/sampler_tables.c"]
    output_of([*STRICT_C99, "-Idriver", "-c", HERE / "program.c", *sources], folder)
    assert not output_of(["nm", "--undefined-only", "-j", "sampler.o"], folder).strip()
    objects = [str(path) for path in folder.glob("*.o")]
    build = ["verilator", "--cc", "--exe", "--build", "-DSYNTHESIS", "--top-module", "sampler"]
    output_of(
        [*build, "-MAKEFLAGS", QUICK_MAKE, "-f", "files.f", HERE / "platform.cpp", *objects], folder
    )
    text = "\n".join(" ".join(map(repr, point)) for point in cloud.tolist())
    lines = np.loadtxt(output_of(["obj_dir/Vsampler"], folder, input=text).splitlines())

    kept = []
    for frame, reach in enumerate((0.9, 0.29)):
        outputs = sg.run(sampler, cloud, backend="cycle", settings={"reach": reach}).outputs
        rows = [lines[(lines[:, 0] == frame) & (lines[:, 1] == n), 2:] for n in range(3)]
        neighbors, near, mixed = (each[np.argsort(each[:, 0])] for each in rows)
        np.testing.assert_equal(neighbors[:, 1:], outputs["neighbors"])
        np.testing.assert_equal(mixed[:, 1:3], outputs["mixed"])
        np.testing.assert_equal(near[:, 0], np.sort(outputs["near_rows"]))
        np.testing.assert_equal(near[:, 1:], outputs["near"][np.argsort(outputs["near_rows"])])
        kept.append(len(near))
    assert kept[0] > kept[1] > 0


def test_without_registers_it_packs_the_bytes_that_encode_gives(tmp_path):
    fixed = {"origin": (-8, -8, -8), "resolution": 0.1, "bits": 11, "chunk": 4, "lanes": 2}
    points = sg.source("rows */", floats=["x", "y", "z"], **fixed)
    limit = sg.parameter("int", unit="length", default=0.3)
    graph = sg.Graph(near=points.map(lambda p: {"for": p.x - p.y < limit, "for_": p.z > 1.25}))
    write(driver_files(emit(schedule(graph), "top")), tmp_path)
    output_of([*STRICT_C99, "-shared", "-fPIC", "-o", "top.so", "driver/top.c"], tmp_path)
    driver, cloud = ctypes.CDLL(tmp_path / "top.so"), np.arange(9.0).reshape(3, 3) - 4
    expected = sg.encode(graph, cloud).packets

    def at(array):
        return array.ctypes.data_as(ctypes.c_void_p)

    tokens = np.zeros(3, np.dtype([("valid", "?"), ("xyz", "f4", 3)], align=True))
    tokens["valid"], tokens["xyz"], packed = True, cloud, np.zeros(99, np.uint8)
    size = driver.top_in_rows____pack(at(tokens), ctypes.c_size_t(3), at(packed))
    assert packed[:size].tobytes() == expected["s_axis_rows___"]
    grid, values = np.array([(0.1, graph.origin)], "f8, 3i8"), np.zeros(1)
    driver.top_default_parameters(at(values))
    assert driver.top_pack_parameters(at(grid), at(values), at(packed)) & 1
    assert packed.tobytes().startswith(expected["s_axis_params"])
