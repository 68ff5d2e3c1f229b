"""The paper's evaluation, redone: python benchmarks/paper.py -o DIR [--kitti DIR] ...

Writes tables.md, with the paper's figures quoted beside ours. The part `headline` is the table of
docs/compare.md and what lies behind it, `paper` repeats it at the paper's settings, and
`sensitivity` plots chunks and deadlines. Energy is always with the host's steps. Without data it
uses generated scenes, and without models, untrained weights: their costs are the same, and their
quality is the recall of their searches.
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
FIRST_VIEW = "splat, with the scene's packing"
RIVALS = {
    "denoise, packets": ("tigris", "quicknn"),
    "denoise, file": ("tigris", "quicknn"),
    "denoise, file unsorted": ("tigris", "quicknn"),
    "classify": ("pointacc", "mesorasi"),
    "segment": ("pointacc", "mesorasi"),
    "odometry": ("tigris", "quicknn"),
    "splat": ("gscore",),
    FIRST_VIEW: ("gscore",),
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
ENERGY = "energy_with_host_pj"
# The most that a blend takes. GSCore has 64.
BLENDING_LANES = 16
ENERGY_PARTS = ("compute", "sram", "dram", "host")
# The paper's network. With delayed aggregation, which every baseline then has too. Its searches
# have time to spare, and with no deadline they sort nothing.
LARGE = {n: {"preset": "standard", "delayed": True, "deadline": None} for n in APPLICATIONS[:2]}
# A window of rings in the file's own order, which needs no host sort. Chosen on KITTI's drive 02.
UNSORTED = {"split": "serial", "chunk": 4096, "leaf": 32, "deadline": 512}
PARTS = ("headline", "paper", "sensitivity")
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
        if self.name == "splat":
            return settings | {"lanes": BLENDING_LANES}
        return settings | ({"multipliers": PES} if self.name in APPLICATIONS else {})

    def papers_settings(self) -> dict[str, Any]:
        if self.name == "splat":
            return {"grid": (80, 60, 75)}
        tree = {"engine": "kdtree", "deadline": 0.25}
        if self.name == "odometry":
            # A KITTI scan's planar references fill 5 chunks, which make the paper's 4 windows.
            # Large groups on many banks come nearest to its one shared tree.
            windows = {"references": "streamed", "chunk": 1536, "window": 2}
            return tree | windows | {"group": 48, "banks": 256}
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
        folder = self.folder / f"{app.name}_{label}".replace(",", "").replace(" ", "_")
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


def gains(designs: Designs, other: str) -> tuple[float, float, float]:
    """Another design's memory, cycles and energy, over ours."""
    theirs, ours = designs[other], designs["streamgrid"]
    memory, cycles, energy = (
        theirs[cost] / ours[cost] for cost in ("memory_bits", "cycles", ENERGY)
    )
    return memory, cycles, energy


def best_rival(name: str, designs: Designs) -> str:
    """The prior design whose energy times its time is least."""
    return min(RIVALS[name], key=lambda rival: designs[rival][ENERGY] * designs[rival]["cycles"])


def headline(title: str, runs: dict[str, Designs], frames: dict[str, int]) -> Iterator[str]:
    rows = []
    for name, designs in runs.items():
        ours, rival = designs["streamgrid"], best_rival(name, designs)
        own = [
            f"{ours['memory_bits'] / BITS_IN_KIB:,.0f}",
            f"{ours['cycles'] / frames[name] / 1e3:,.0f}",
            f"{ours[ENERGY] / frames[name] / 1e6:,.0f}",
        ]
        against = (" / ".join(f"{n:.2f}" for n in gains(designs, o)) for o in ("unsplit", rival))
        speed, energy = QUOTED.get((name, rival), ("-", "-"))
        energy = "-" if energy == "-" else f"{100 / (100 - float(energy[:-1])):.2f}"
        claim = f"{speed.removesuffix('×')} / {energy}"
        rows.append([name, *own, next(against), f"`{rival}`", *against, claim])
    means = zip(*(gains(runs[name], "unsplit") for name in APPLICATIONS), strict=True)
    mean = " / ".join(f"{statistics.harmonic_mean(column):.2f}" for column in means)
    three = "memory / time / energy"
    yield from table(
        title,
        [
            "",
            "KiB",
            "kilocycles",
            "µJ",
            f"`unsplit`: {three}",
            "best prior",
            three,
            "the paper: time / energy",
        ],
        *rows,
        ["mean of the paper's four", "", "", "", mean, "", "", ""],
        ["the paper's mean (quoted)", "", "", "", "2.58 / 1 / 1.68", "", "", ""],
    )


def energy_by_part(runs: dict[str, Designs]) -> Iterator[str]:
    """`unsplit` uses DRAM and its host only for the input and output that every design moves."""
    rows, savings = [], {}
    for name, designs in runs.items():
        pair = designs["streamgrid"], designs["unsplit"]
        ours, theirs = (
            row["breakdown"]["energy_pj"] | {"host": row[ENERGY] - row["energy_pj"]} for row in pair
        )
        common = sum(min(ours[part], theirs[part]) for part in ("dram", "host"))
        savings[name] = [1 - (pair[0][ENERGY] - n) / (pair[1][ENERGY] - n) for n in (0, common)]
        cells = [f"{ours[part] / 1e6:,.1f} / {theirs[part] / 1e6:,.1f}" for part in ENERGY_PARTS]
        rows.append([name, *cells, *(f"{share:.1%}" for share in savings[name])])
    means = (statistics.mean(each) for each in zip(*map(savings.get, APPLICATIONS), strict=True))
    yield from table(
        "Energy by part, in µJ: ours / `unsplit`",
        ["", *ENERGY_PARTS, "saved", "without the common input and output"],
        *rows,
        ["mean of the paper's four", *[""] * len(ENERGY_PARTS), *(f"{mean:.1%}" for mean in means)],
        ["the paper (quoted)", *[""] * len(ENERGY_PARTS), "40.5%", ""],
    )


def against_rivals(title: str, runs: dict[str, Designs]) -> Iterator[str]:
    rows, counted = [], []
    for name in APPLICATIONS:
        designs = runs[name]
        for rival in (*RIVALS[name], "cached"):
            _, speed, energy = gains(designs, rival)
            quoted = QUOTED.get((name, rival), ("-", "-"))
            figures = [f"{speed:.2f}×", quoted[0], saved(energy), quoted[1]]
            rows.append(
                [name, rival, *figures, *(quality(designs[n]) for n in ("streamgrid", rival))]
            )
            counted += [(speed, energy)] * (rival != "cached")
    for kind, mean, quoted in (
        ("arithmetic", statistics.mean, ("10.0×", "3.9×")),
        ("geometric", statistics.geometric_mean, ("-", "-")),
    ):
        speed, energy = map(mean, zip(*counted, strict=True))
        figures = [f"{speed:.2f}×", quoted[0], f"{energy:.2f}×", quoted[1]]
        rows.append([f"{kind} mean", "the accelerators", *figures, "", ""])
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
        for cost, label, marker in ((ENERGY, "energy", "o"), ("memory_bits", "memory", "s")):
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
                ", ".join(f"{point[ENERGY] / points[0][ENERGY]:.2f}" for point in points),
                ", ".join(f"{point['memory_bits'] / BITS_IN_KIB:,.0f}" for point in points),
                f"{score.replace('_', ' ')}: {', '.join(f'{value:.2g}' for value in values)}",
            ]
        )
    figure.savefig(path, dpi=110)
    yield from table(title, ["", "varied", "energy", "memory, KiB", "quality"], *rows)


def each_view(row: dict[str, Any]) -> dict[str, Any]:
    """A design without the host's steps that serve all views of a scene."""
    steps = row["breakdown"]["host_bytes"]
    once = sum(moved for step, moved in steps.items() if step.endswith("(once)"))
    host = row[ENERGY] - row["energy_pj"]
    return row | {ENERGY: row[ENERGY] - host * once / sum(steps.values())}


def comparisons(
    apps: Iterable[Application], runner: Runner, label: str, title: str
) -> Iterator[str]:
    runs, frames = {}, {}
    for app in apps:
        settings = app.papers_settings() if label == "paper" else LARGE.get(app.pipeline, {})
        names = ["unsplit", "cached", *RIVALS[app.name]]
        runs[app.name] = runner.designs(app, label, app.at_256(settings), names)
        frames[app.name] = app.frames
    runs[FIRST_VIEW], frames[FIRST_VIEW] = runs["splat"], 1
    runs["splat"] = {name: each_view(row) for name, row in runs["splat"].items()}
    yield from headline(f"Each other design's figure over ours, {title}", runs, frames)
    yield from energy_by_part(runs)
    yield from against_rivals(title, runs)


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
    add("--capture", type=Path, help="a LiDAR's packets")
    add("--frames", type=int, default=16, help="of each data set of shapes")
    add("--only", nargs="+", choices=PARTS, default=PARTS, help="these parts")
    add("--resume", action="store_true", help="keep the comparisons that are already there")
    args = parser.parse_args()
    sensor = {} if args.capture else {"lidar": "OS-1-128"}
    apps = [
        Application("denoise, packets", "denoise", args.capture, 1, sensor),
        Application("denoise, file", "denoise", args.kitti, 1),
        Application("denoise, file unsorted", "denoise", args.kitti, 1, UNSORTED),
        Application("classify", args.classifier, args.shapes, args.frames),
        Application("segment", args.segmenter, args.parts, args.frames),
        Application("odometry", "odometry", args.kitti, 3),
        Application("splat", "splat", args.splats, 1, {"width": 256}),
    ]
    by_name, runner = {app.name: app for app in apps}, Runner(args.output, args.resume)
    parts = {
        "headline": comparisons(apps, runner, "ours", f"at our settings and {PES} PEs"),
        "paper": comparisons(apps[-4:], runner, "paper", f"at the paper's settings and {PES} PEs"),
        "sensitivity": plots(by_name, runner),
    }
    warnings.filterwarnings("ignore", "these weights are untrained")
    text = "\n".join(line for name in args.only for line in parts[name])
    (args.output / "tables.md").write_text(f"All of our figures are modelled.\n{text}\n", "utf-8")
    print(text)


if __name__ == "__main__":
    main()
