"""A lower bound on a setting's energy, which needs neither a plan nor a run."""

from __future__ import annotations

from streamgrid.commands.job import Job
from streamgrid.dataflow.graph import is_compact
from streamgrid.driver.beats import comes_once_a_frame, in_memory, port_of
from streamgrid.driver.encoding import Encoded, encode
from streamgrid.sim.cost.host_steps import HostSteps
from streamgrid.sim.cost.technology import Technology


def least_energy(job: Job) -> float:
    """The pJ of what every run must move: the host's bytes, and the beats of the ports in DRAM."""
    graph, *others = (each.resolved for each in job.graphs.values())
    # Only a run tells what a pipeline's own host function sends, and how often.
    if job.pipeline.own_host or others or graph.replay_source:
        return 0.0
    steps, ports = HostSteps(), 0.0
    with job.blaming():
        for cloud in job.frames:
            frame = encode(graph, cloud, job.pipeline.parameters(cloud))
            steps.add_frame(frame)
            ports += _ports_energy(frame, job.technology)
    return ports + job.technology.host_pj(steps.bytes.total())


def _ports_energy(frame: Encoded, technology: Technology) -> float:
    graph = frame.graph
    beats = {stage: frame.beats(stage) for stage in graph.sources}
    # A compact output may have nothing to send.
    for stage in (output for output in graph.outputs if not is_compact(output)):
        periods = 1 if comes_once_a_frame(stage) else frame.periods
        beats[stage] = periods * stage.operator.type.tokens // stage.operator.type.lanes
    accesses = (
        technology.dram.stream(8 * count * port_of(s).beat_bytes, written=s in graph.outputs)
        for s, count in beats.items()
        if in_memory(s)
    )
    return sum(map(technology.dram_pj, accesses))
