"""The keys of `report.json` and their types. At run time each of these is a plain dict.

docs/commands.md says what the figures mean.
"""

from __future__ import annotations

from typing import TypedDict

from streamgrid.settings import Setting, Settings

Scores = dict[str, float]


class Provenance(TypedDict, total=False):
    version: str
    seed: int
    inputs: list[dict[str, str]]
    technology: str
    torch: str


class StoredDesign(TypedDict, total=False):
    recipe: str | None
    options: dict[str, Setting | Settings]
    workload: dict[str, Setting]


class StageRow(TypedDict, total=False):
    """An operator's `notes` add keys of its own."""

    name: str
    kind: str
    declared: bool
    lidar: str
    fifo_packets: int
    capacity: int
    inputs: list[str]
    start: int
    folding: int
    interval: int
    multipliers: int
    busy_cycles: int
    stall_cycles: int
    port_buffer: int
    utilisation: float
    activity: dict[str, int]
    area: float
    energy: float
    period_energy: float


class Estimated(TypedDict):
    luts: int
    flip_flops: int
    block_rams: int
    dsps: int


class BufferRow(TypedDict, total=False):
    name: str
    depth: int
    width_bits: int
    peak: int
    reads: int
    writes: int


class HostStepRow(TypedDict):
    name: str
    bytes: int
    energy_pj: float


class DesignRow(TypedDict):
    """One of the designs that `compare` sets side by side."""

    cycles: int
    memory_bits: int
    energy_pj: float
    energy_with_host_pj: float
    dram_bits: int
    quality: Scores
    basis: str
    breakdown: dict[str, dict[str, float]]
    activity: dict[str, int]
    notes: list[str]


class Point(TypedDict, total=False):
    """What `explore` measured for one setting, or else the `error` that the setting gave."""

    settings: Settings
    quality: Scores
    memory_bits: int
    cycles: int
    energy_pj: float
    energy_with_host_pj: float
    compute_pj: float
    sram_pj: float
    dram_pj: float
    leakage_pj: float
    host_pj: float
    stall_cycles: int
    dram_bits: int
    area_um2: float
    finalist: str
    frames: int
    error: str


class Exploration(TypedDict, total=False):
    space: dict[str, list[Setting]]
    points: int
    evaluations: int
    plans: int
    searched_frames: int
    min_quality: float | None
    minimise: str
    held_out: Point


class CriticalPathRow(TypedDict):
    stages: list[str]
    start: str
    end: str
    logic_ns: float
    routing_ns: float


class Resources(TypedDict, total=False):
    """A device has only some of these."""

    luts: float
    flip_flops: float
    block_rams: float
    dsps: float
    cells: float
    area: float
    memory_bits: int


class SynthesisedStage(Resources, total=False):
    name: str
    planned_memory_bits: int
    planned_units: dict[str, int]


class Synthesis(Resources, total=False):
    device: str
    tool: str
    stages: list[SynthesisedStage]
    capacity: dict[str, int]
    buffers_in_block_ram: dict[str, int]
    speed_grade: int
    fmax_mhz: float
    critical_path: CriticalPathRow


class Training(TypedDict, total=False):
    """The fields of the training's `Recipe` stand beside these."""

    batch_size: int
    learning_rate: float
    seed: int
    scored_on: str
    shapes: dict[str, int]
    quality: dict[str, Scores]
    deadlines: Settings
    history: list[dict[str, float]]


class Report(TypedDict, total=False):
    """Every command gives the first group of keys, and those of the others that apply to it."""

    format: int
    pipeline: str
    settings: Settings
    design: StoredDesign
    provenance: Provenance

    frames: list[dict[str, int]]
    period: int
    latency_cycles: int
    optimal: bool
    gap: float
    earliest_start_buffer_bits: int
    constraints: dict[str, int]
    stages: list[StageRow]
    buffers: list[BufferRow]
    memory_bits: dict[str, int]
    area_um2: float
    technology: str
    target: dict[str, dict[str, float]]
    seconds: dict[str, float]

    backend: str
    basis: dict[str, str]
    cycles: dict[str, int]
    mismatches: int
    packets: dict[str, int]
    overflow: dict[str, int]
    activity: dict[str, int]
    energy_pj: dict[str, float]
    energy_with_host_pj: float
    host_steps: list[HostStepRow]
    quality: Scores
    warnings: list[str]

    designs: dict[str, DesignRow]
    designs_left_out: dict[str, str]
    bandwidth: float

    best: Point
    front: list[Point]
    exploration: Exploration
    command: str

    synthesis: Synthesis
    estimate: Estimated
    training: Training

    files: list[str]
    saved: list[str]
