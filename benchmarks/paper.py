"""The paper's evaluation, redone: python benchmarks/paper.py -o DIR [--kitti DIR] ...

Writes tables.md, with the paper's figures quoted beside ours, and two sensitivity plots. Without
data it uses generated scenes, and without models, untrained weights: their costs are the same,
and their quality is the recall of their searches.
"""

import argparse
import json
import math
import statistics
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import streamgrid as sg
from streamgrid.cloud.grids import Grid
from streamgrid.commands.job import prepare
from streamgrid.dataflow.operator import divisors
from streamgrid.pipelines.odometry.matching import query_slots
from streamgrid.training.datasets.shapes import normalized
from streamgrid.units import BITS_IN_KIB

PES = 256
APPLICATIONS = ("classify", "segment", "odometry", "splat")
RIVALS = {
    "classify": ("pointacc", "mesorasi", "cached"),
    "segment": ("pointacc", "mesorasi", "cached"),
    "odometry": ("tigris", "quicknn", "cached"),
    "splat": ("gscore",),
}
# Speed-up and energy saved, from the text of Feng et al., ASPLOS 2025, section 8.3.
QUOTED = {
    ("classify", "pointacc"): ("1.4×", "63.9%"),
    ("classify", "mesorasi"): ("2.4×", "-"),
    ("classify", "cached"): ("1.2×", "57.2%"),
    ("odometry", "tigris"): ("28.9×", "30.1%"),
    ("odometry", "quicknn"): ("30.4×", "60.8%"),
    ("odometry", "cached"): ("13.1×", "70.3%"),
    ("splat", "gscore"): ("1.9×", "22.3%"),
}
ENERGY_PARTS = ("compute", "sram", "dram")
CHUNKS = (4, 8, 16, 32)
ODOMETRY_CHUNKS = (1024, 512, 256, 128, 64)
SHARES = (None, 1 / 2, 1 / 4, 1 / 8, 1 / 16)
Designs = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Application:
    name: str
    pipeline: str
    inputs: Path | None
    frames: int
    settings: dict[str, Any] = field(default_factory=dict)

    def at_256(self, settings: dict[str, Any]) -> dict[str, Any]:
        """With 256 multipliers, or the most distance units up to 256 that divide a chunk."""
        if self.name == "odometry":
            chosen = prepare(self.pipeline, self.inputs, limit=1).pipeline.with_settings(settings)
            if chosen.references == "resident":
                return settings | {"units": PES}
            leaves = divisors(query_slots(chosen.approximation) // 16, PES // 16)
            return settings | {"units": 16 * leaves[-1]}
        return settings if self.name == "splat" else settings | {"multipliers": PES}

    def papers_settings(self) -> dict[str, Any]:
        if self.name == "splat":
            return {"grid": (80, 60, 75)}
        tree = {"engine": "kdtree", "deadline": 0.25}
        if self.name == "odometry":
            # A KITTI scan's planar references fill 5 chunks, which make the paper's 4 windows.
            # Large groups on many banks come nearest to its one shared tree.
            return tree | {"chunk": 1536, "window": 2, "group": 48, "banks": 256}
        frames = prepare(self.pipeline, self.inputs, limit=self.frames).frames
        fullest = max(Grid(granule=8).capacity(normalized(frame.points)) for frame in frames)
        grid = {"split": "grid", "grid": (3, 3, 1), "window": (2, 2), "chunk": fullest, "chunks": 9}
        return tree | grid | ({"preset": "standard"} if self.pipeline == self.name else {})


@dataclass(frozen=True)
class Runner:
    folder: Path
    resumes: bool

    def designs(
        self, app: Application, label: str, settings: dict[str, Any], names: Iterable[str]
    ) -> Designs:
        """Each comparison keeps its own folder, with its report."""
        folder = self.folder / f"{app.name}_{label}"
        if not (self.resumes and (folder / "report.json").exists()):
            print(f"running {folder.name}", flush=True)
            options = {"settings": app.settings | settings, "limit": app.frames}
            sg.compare(app.pipeline, app.inputs, folder, designs=[*names, "streamgrid"], **options)
        return json.loads((folder / "report.json").read_text())["designs"]


def saved(ratio: float) -> str:
    """From the baseline's figure over ours."""
    return f"{1 - 1 / ratio:.1%}"


def quality(row: dict[str, Any]) -> str:
    return next((f"{name} {value:.3g}" for name, value in row["quality"].items()), "-")


def table(title: str, *rows: Iterable[str]) -> Iterator[str]:
    head, *body = (list(row) for row in rows)
    yield f"\n### {title}\n"
    for row in (head, ["---"] * len(head), *body):
        yield f"| {' | '.join(row)} |"


def against_unsplit(title: str, runs: dict[str, Designs], base: str) -> Iterator[str]:
    def ratios(designs: Designs) -> list[float]:
        def costs(row: dict[str, Any]) -> list[float]:
            buffers = row["breakdown"]["memory_bits"]["buffers"]
            return [row["memory_bits"], buffers, row["energy_pj"], row["energy_with_host_pj"]]

        pairs = zip(costs(designs[base]), costs(designs["streamgrid"]), strict=True)
        return [theirs / ours for theirs, ours in pairs]

    rows = []
    for name, designs in runs.items():
        theirs, ours = designs[base], designs["streamgrid"]
        sizes = " / ".join(f"{row['memory_bits'] / BITS_IN_KIB:,.0f}" for row in (ours, theirs))
        speed = f"{theirs['cycles'] / ours['cycles']:.2f}×"
        rows.append([name, sizes, *map(saved, ratios(designs)), speed, quality(ours)])
    columns = list(zip(*(ratios(runs[name]) for name in APPLICATIONS), strict=True))
    arithmetic = [saved(statistics.harmonic_mean(column)) for column in columns]
    geometric = [saved(statistics.geometric_mean(column)) for column in columns]
    yield from table(
        f"Saved against `{base}`, {title}",
        ["", "KiB, ours / theirs", "memory", "buffers", "energy", "with host", "speed-up", "ours"],
        *rows,
        ["arithmetic mean of four", "", *arithmetic, "", ""],
        ["geometric mean of four", "", *geometric, "", ""],
        ["paper (quoted)", "", "61.3%", "72%", "40.5%", "", "1×", ""],
    )


def energy_by_part(runs: dict[str, Designs]) -> Iterator[str]:
    """Every design reads its input and writes its output, which bounds what any can save."""
    rows, bounds = [], {}
    for name, designs in runs.items():
        theirs, ours = (
            designs[each]["breakdown"]["energy_pj"] for each in ("unsplit", "streamgrid")
        )
        bounds[name] = 1 - theirs["dram"] / sum(theirs.values())
        cells = [f"{ours[part] / 1e6:,.1f} / {theirs[part] / 1e6:,.1f}" for part in ENERGY_PARTS]
        on_chip = [sum(parts.values()) - parts["dram"] for parts in (theirs, ours)]
        rows.append([name, *cells, saved(on_chip[0] / on_chip[1]), f"{bounds[name]:.1%}"])
    mean = statistics.mean(bounds[name] for name in APPLICATIONS)
    yield from table(
        "Energy by part, in µJ: ours / `unsplit`",
        ["", *ENERGY_PARTS, "saved on chip", "saved if the chip took nothing"],
        *rows,
        ["arithmetic mean of four", "", "", "", "", f"{mean:.1%}"],
    )


def against_rivals(title: str, runs: dict[str, Designs]) -> Iterator[str]:
    rows, speeds, energies = [], [], []
    for name, rivals in RIVALS.items():
        ours = runs[name]["streamgrid"]
        for rival in rivals:
            theirs, quoted = runs[name][rival], QUOTED.get((name, rival), ("-", "-"))
            speed, energy = (theirs[cost] / ours[cost] for cost in ("cycles", "energy_pj"))
            figures = [f"{speed:.2f}×", quoted[0], saved(energy), quoted[1]]
            rows.append([name, rival, *figures, quality(ours), quality(theirs)])
            if rival != "cached":
                speeds.append(speed)
                energies.append(energy)
    for kind, mean, quoted in (
        ("arithmetic", statistics.mean, ("10.0×", "3.9×")),
        ("geometric", statistics.geometric_mean, ("-", "-")),
    ):
        figures = [f"{mean(speeds):.2f}×", quoted[0], f"{mean(energies):.2f}×", quoted[1]]
        rows.append([f"{kind} mean", "prior work", *figures, "", ""])
    head = ["", "against", "speed-up", "quoted", "energy saved", "quoted", "ours", "theirs"]
    yield from table(f"Against prior work, {title}", head, *rows)


def sensitivity(
    title: str, curves: dict[tuple[str, str], dict[str, Designs]], path: Path
) -> Iterator[str]:
    """Each curve is named by its application and what varies, and is relative to its first."""
    figure = Figure(figsize=(4 * len(curves), 5), layout="constrained")
    rows = []
    for (costs, scores), ((name, varied), runs) in zip(
        figure.subplots(2, len(curves), sharex="col").T, curves.items(), strict=True
    ):
        points = [designs["streamgrid"] for designs in runs.values()]
        for cost, label, marker in (("energy_pj", "energy", "o"), ("memory_bits", "memory", "s")):
            shares = [point[cost] / points[0][cost] for point in points]
            costs.plot(list(runs), shares, marker=marker, label=label)
        costs.set(title=name, ylabel="relative to the first", ylim=(0, None))
        costs.legend(frameon=False)
        # Agreement on a few scans is all or nothing, so the distance behind it says more.
        score = "worst_step_metres" if name == "odometry" else next(iter(points[0]["quality"]))
        values = [point["quality"][score] for point in points]
        scores.plot(list(runs), values, "k", marker="o")
        scores.set(xlabel=varied, ylabel=score.replace("_", " "), ylim=(0, None))
        rows.append(
            [
                name,
                f"{varied}: {', '.join(runs)}",
                ", ".join(f"{point['energy_pj'] / points[0]['energy_pj']:.2f}" for point in points),
                ", ".join(f"{point['memory_bits'] / BITS_IN_KIB:,.0f}" for point in points),
                f"{score.replace('_', ' ')}: {', '.join(f'{value:.2g}' for value in values)}",
            ]
        )
    figure.savefig(path, dpi=110)
    yield from table(title, ["", "varied", "energy", "memory, KiB", "quality"], *rows)


def tables(apps: dict[str, Application], runner: Runner) -> Iterator[str]:
    bases = ("unsplit", "one_chunk")
    runs = {name: runner.designs(app, "default", {}, bases) for name, app in apps.items()}
    for base in bases:
        yield from against_unsplit("at our default settings and folding", runs, base)
    yield from energy_by_part(runs)
    for label, title in (("ours", "our defaults"), ("paper", "the paper's settings")):
        runs = {}
        for name, rivals in RIVALS.items():
            settings = apps[name].at_256(apps[name].papers_settings() if label == "paper" else {})
            runs[name] = runner.designs(apps[name], f"{label}_256", settings, [*bases, *rivals])
        yield from against_unsplit(f"at {title} and {PES} PEs", runs, "unsplit")
        yield from against_rivals(f"at {title} and {PES} PEs", runs)


def plots(apps: dict[str, Application], runner: Runner) -> Iterator[str]:
    def varied(name: str, setting: str, values: Iterable[Any], **fixed: Any) -> dict[str, Designs]:
        fixed = fixed | ({"references": "streamed"} if name == "odometry" else {})
        return {
            label_of(value): runner.designs(
                apps[name], f"{setting}_{value}", fixed | {setting: value}, ()
            )
            for value in values
        }

    curves = {(name, "chunks"): varied(name, "chunks", CHUNKS) for name in APPLICATIONS[:2]}
    curves["odometry", "points a chunk"] = varied("odometry", "chunk", ODOMETRY_CHUNKS)
    yield from sensitivity("Sensitivity to chunks", curves, runner.folder / "chunks.png")
    curves = {
        (name, "share of a full search"): varied(name, "deadline", SHARES)
        for name in ("classify", "odometry")
    }
    yield from sensitivity("Sensitivity to deadlines", curves, runner.folder / "deadlines.png")


def label_of(value: float | None) -> str:
    return "1" if value is None else f"1/{math.floor(1 / value)}" if value < 1 else str(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True)
    add("--shapes", type=Path, help="a data set to classify")
    add("--parts", type=Path, help="a data set to segment")
    add("--kitti", type=Path, help="a folder of scans")
    add("--splats", type=Path, help="a Gaussian scene")
    add("--classifier", default="classify", help="a trained model's folder")
    add("--segmenter", default="segment", help="a trained model's folder")
    add("--frames", type=int, default=3, help="of each input")
    add("--resume", action="store_true", help="keep the comparisons that are already there")
    args = parser.parse_args()
    apps = [
        Application("denoise", "denoise", args.kitti, 1),
        Application("classify", args.classifier, args.shapes, args.frames),
        Application("segment", args.segmenter, args.parts, args.frames),
        Application("odometry", "odometry", args.kitti, max(args.frames, 2)),
        Application("splat", "splat", args.splats, 1, {"width": 256}),
    ]
    by_name, runner = {app.name: app for app in apps}, Runner(args.output, args.resume)
    warnings.filterwarnings("ignore", "these weights are untrained")
    text = "\n".join([*tables(by_name, runner), *plots(by_name, runner)])
    (args.output / "tables.md").write_text(f"All of our figures are modelled.\n{text}\n", "utf-8")
    print(text)


if __name__ == "__main__":
    main()
