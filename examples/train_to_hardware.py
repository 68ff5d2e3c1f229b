"""Co-trains a very small PointNet++, and checks that its hardware gives the very same logits."""

import tempfile

import numpy as np

import streamgrid as sg
from streamgrid.training import Architecture, Level, integer_forward, load_data, normalized, train

architecture = Architecture(
    points=128, levels=(Level(32, 0.5, 8, (8, 16)),), summary=(32,), outputs=4, positions=True
)
data = load_data(points=architecture.points)

with tempfile.TemporaryDirectory() as model:
    trained = train("classify", data, model, preset=architecture, settings={"chunks": 8}, epochs=6)
    # With backend="rtl", Verilator simulates the design instead.
    hardware = sg.run(model, list(data.test.points), backend="cycle")

in_torch = integer_forward(trained.network, normalized(data.test.points)).numpy()
assert np.array_equal(hardware.outputs["logits"] * 256, in_torch)
accuracy = (hardware.outputs["labels"] == data.test.labels).mean()
print(f"accuracy {accuracy:.2f}, at {hardware.report['period']:,} cycles a shape")
