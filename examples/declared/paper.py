"""The StreamGrid paper's example, a kNN search that feeds a stencil, as in paper.toml."""

import streamgrid as sg
from streamgrid import declared


def paper(chunk: int = 1024) -> sg.Graph:
    points = declared.source("points", points=chunk, o_shape=[1, 3])
    found = declared.global_op(
        points, name="knn", i_shape=[1, 3], reuse=[1, 1], stage=8, o_shape=[4, 3], o_freq=8
    )
    curvature = declared.stencil(
        found, name="curvature", i_shape=[1, 3], reuse=[2, 1], stage=2, o_shape=[1, 1]
    )
    return sg.Graph(curvature=curvature)


if __name__ == "__main__":
    for buffer in sg.run(paper, backend="cycle").report["buffers"]:
        print("{name}: {depth} points of {width_bits} bits, peak {peak}".format(**buffer))
