"""Unbounded proofs that the line buffers keep order and overwrite nothing live.

Each buffer runs beside a plain shift register. Data, requests, stalls and resets are free inputs,
limited only to what the schedule promises: a token is read after the cycle of its write, and its
slot is rewritten in the cycle of its last read at the earliest. ABC's `pdr` then proves, for all
time, that every word shown equals the shift register's. The memories are the Verilog modules that
a design instantiates, with any content at power-up.
"""

import shutil
import subprocess
from pathlib import Path

import pytest
from amaranth import Cat, Module, Mux, Signal
from amaranth.back import rtlil

from streamgrid.dataflow.operator import Read
from streamgrid.dataflow.schedule.buffers import Edge
from streamgrid.dataflow.timing import Timing
from streamgrid.rtl_templates.buffers import line_buffer
from streamgrid.rtl_templates.buffers.gearbox import Gearbox
from streamgrid.rtl_templates.buffers.line_buffer import Chain, Ring, WindowBuffer
from streamgrid.rtl_templates.library import Gated, Library
from streamgrid.rtl_templates.parts import basics as parts

# No logic in a buffer looks at the data, so a misplaced word shows at any width.
WIDTH = 1


def abc():
    """Yosys installs ABC beside itself, where PATH may not reach."""
    beside = Path(shutil.which("yosys")).resolve().parent
    return shutil.which("yosys-abc", path=beside) or "yosys-abc"


class Bench:
    def __init__(self, store):
        self.m, self.inputs, self.faults = Module(), [], []
        self.m.submodules.store = store
        self.m.d.comb += store.written.eq(self.free(len(store.written)))

    def free(self, width=1):
        self.inputs.append(Signal(width, name=f"free{len(self.inputs)}"))
        return self.inputs[-1]

    def expect(self, read, word, value):
        """`word` must be `value` from the cycle after `read` until the next read's."""
        expected, shown = Signal.like(word), Signal()
        with self.m.If(read):
            self.m.d.sync += [expected.eq(value), shown.eq(1)]
        self.faults.append(shown & (word != expected))

    def queue(self, store, depth, wants, frees):
        """The live tokens, oldest in the low bits, and their count; writes whenever one may."""
        live, count = Signal(depth * WIDTH), Signal(range(depth + 1))
        kept, pushed = parts.wire(self.m, count - frees, count.shape()), len(store.written) // WIDTH
        self.m.d.comb += store.write.eq(wants & (kept + pushed <= depth))
        arriving = Mux(store.write, store.written, 0) << kept * WIDTH
        self.m.d.sync += live.eq(live >> frees * WIDTH | arriving)
        self.m.d.sync += count.eq(kept + store.write * pushed)
        return live, count

    def holds(self, folder, never=None):
        """Whether no fault (or `never`) can be reached; False comes with a counterexample."""
        bad, enable = Signal(name="bad"), self.free()
        self.m.d.comb += bad.eq(Cat(self.faults).any() if never is None else never)
        library = Library("proved")
        design = Gated(self.m, enable, library)
        (folder / "top.il").write_text(rtlil.convert(design, ports=[*self.inputs, bad]))
        (folder / "srams.v").write_text("".join(library.srams.values()))
        assert library.srams
        script = (
            "read_rtlil top.il; read_verilog srams.v; prep -flatten -top top; memory_map; "
            "setundef -anyseq; techmap; dffunmap; aigmap; opt_clean; write_aiger -zinit top.aig"
        )
        subprocess.run(["yosys", "-q", "-p", script], cwd=folder, check=True)
        prove = [abc(), "-c", "read top.aig; strash; pdr"]
        log = subprocess.run(prove, cwd=folder, check=True, capture_output=True, text=True).stdout
        assert ("Property proved" in log) != ("was asserted in frame" in log), log
        return "Property proved" in log


def in_order(store, depth):
    """Also gives the event that is hardest to get right: a write into a full buffer."""
    bench, popped = Bench(store), len(store.word) // WIDTH
    live, count = bench.queue(store, depth, bench.free(), Mux(store.read, popped, 0))
    bench.m.d.comb += store.read.eq(bench.free() & (count >= popped))
    bench.expect(store.read, store.word, live)
    return bench, store.write & (count == depth)


def window(depth, block, before, after):
    store = WindowBuffer(depth, WIDTH, block, before, (before + 1 + after) * block)
    bench, absent = Bench(store), Signal(range(before + 2), init=before)
    m, frees = bench.m, Mux(store.advance & (absent == 0), block, 0)
    live, count = bench.queue(store, depth, bench.free(), frees)
    place = parts.wire(m, store.address - absent * block)
    m.d.comb += store.address.eq(bench.free(len(store.address)))
    m.d.comb += store.read.eq(bench.free() & (place >= 0) & (place < count))
    m.d.comb += store.advance.eq(bench.free() & (count >= block))
    with m.If(store.advance & (absent != 0)):
        m.d.sync += absent.eq(absent - 1)
    bench.expect(store.read, store.word, live >> place.as_unsigned() * WIDTH)
    return bench


def chain(stride, lags):
    """A word every `stride` cycles, for readers `lags` cycles behind, at the planner's depths."""
    steady = Timing.even(stride, 1)
    edge = Edge("writer", "reader", "port", steady, Read.in_order("port", steady))
    store = Chain([edge.depth(lag) for lag in lags], WIDTH)
    bench = Bench(store)
    m = bench.m
    m.d.comb += store.write.eq(parts.counter(m, 1, stride) == 0)
    write, written = store.write, store.written
    for age in range(1, max(lags) + 1):
        write, written = parts.strobe_after(m, write), parts.delayed(m, written)
        for reader in (i for i, lag in enumerate(lags) if lag == age):
            m.d.comb += store.read[reader].eq(write)
            bench.expect(write, store.word[reader], written)
    return bench


@pytest.mark.parametrize("depth", [1, 2, 3, 4, 5])
def test_a_ring_is_proved(depth, tmp_path):
    assert in_order(Ring(depth, WIDTH), depth)[0].holds(tmp_path)


def test_the_proof_reaches_a_write_in_the_cycle_of_the_read_of_a_full_ring(tmp_path):
    bench, write_when_full = in_order(Ring(3, WIDTH), 3)
    assert not bench.holds(tmp_path, never=write_when_full)


@pytest.mark.parametrize("shape", [(5, 2, 1, 0), (4, 1, 1, 1), (3, 3, 0, 0)])
def test_a_window_is_proved(shape, tmp_path):
    assert window(*shape).holds(tmp_path)


@pytest.mark.parametrize(
    ("stride", "lags"), [(1, (1, 2, 5)), (2, (1, 2, 7)), (3, (2, 4, 5, 6, 13))]
)
def test_a_shared_delay_line_is_proved(stride, lags, tmp_path):
    assert chain(stride, lags).holds(tmp_path)


@pytest.mark.parametrize(("depth", "writes", "reads"), [(4, 2, 3), (5, 2, 1)])
def test_a_gearbox_is_proved(depth, writes, reads, tmp_path):
    assert in_order(Gearbox(depth, WIDTH, writes, reads), depth)[0].holds(tmp_path)


def test_a_ring_that_is_one_word_short_fails(tmp_path):
    assert not in_order(Ring(4, WIDTH), 5)[0].holds(tmp_path)


def test_a_pointer_that_wraps_late_fails(tmp_path, monkeypatch):
    def late(m, step, modulus, name):
        return parts.counter(m, step, modulus + (name == "head"), name)

    monkeypatch.setattr(line_buffer, "counter", late)
    assert not in_order(Ring(3, WIDTH), 3)[0].holds(tmp_path)


@pytest.mark.parametrize(
    "build",
    [lambda: in_order(Ring(3, WIDTH), 3)[0], lambda: window(5, 2, 1, 0), lambda: chain(1, (1, 4))],
)
def test_a_read_that_sees_the_write_of_its_own_cycle_fails(build, tmp_path, monkeypatch):
    def transparent(m, depth, width, **_):
        return parts.sram(m, depth, width, transparent=True)

    monkeypatch.setattr(line_buffer, "sram", transparent)
    assert not build().holds(tmp_path)
