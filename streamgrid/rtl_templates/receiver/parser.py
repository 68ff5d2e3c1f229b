"""Picks a packet's numbers out of its beats, as its layout says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from amaranth import C, Cat, Module, Mux, Signal, Value

from streamgrid.cloud.lidar.layout import Bits, Part
from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.cloud.lidar.sequencing import Stamps
from streamgrid.rtl_templates.parts.basics import delayed, next_count, strobe_after, wire
from streamgrid.rtl_templates.ports.axi import PacketPort


class Parser:
    """Takes a beat in every cycle, and keeps only the `wanted` fields of each return.

    `starts` comes before a packet's first return, and not before the last one's last. A `word` of
    the wanted fields comes with `has_word`, and a block's `angle` and `filled` with `has_block`.
    With `ends`, the packet `is_short`, or `is_ours` and has this `stamp`, or else is foreign.
    """

    def __init__(
        self, m: Module, lidar: Lidar, port: PacketPort, wanted: Mapping[str, Sequence[Bits]]
    ) -> None:
        self._m, self._layout = m, lidar.layout
        layout = lidar.layout
        self._data, self._beat = delayed(m, port.tdata), strobe_after(m, port.tvalid)
        last = wire(m, self._beat & delayed(m, port.tlast), name="last")
        self._at, self._inside = self._positions(last)
        self.starts = strobe_after(
            m, self._beat & (self._at[Part.PACKET] == 0), len(layout.ranges) - 1
        )

        self.has_word, self.word = C(0), C(0)
        record_ends = strobe_after(m, self._is_at(Part.RECORD, layout.record_bytes - 1))
        for i, fields in enumerate(zip(*wanted.values(), strict=True)):
            sizes = (max(field.bits for field in each) for each in wanted.values())
            word = Cat(wire(m, self._field(f), size) for f, size in zip(fields, sizes, strict=True))
            shown = strobe_after(m, record_ends, i)
            self.has_word, self.word = (
                self.has_word | shown,
                Mux(shown, delayed(m, word, i), self.word),
            )

        self.has_block = strobe_after(m, self._is_at(Part.BLOCK, layout.block_bytes - 1))
        angle = self._field(layout.angle)
        self.angle = angle[: layout.greatest_angle.bit_length()]
        has_status = self._field(layout.status).any() if layout.status else C(1)
        self.filled = wire(m, has_status & (angle <= layout.greatest_angle), name="filled")

        self.ends = strobe_after(m, last, 2)
        at, whole = self._at[Part.PACKET], delayed(m, port.tkeep.all())
        self.is_short = delayed(m, (at < layout.beats - 1) | ((at == layout.beats - 1) & ~whole), 2)
        signed = Cat(self._field(field).matches(*values) for field, values in layout.signature)
        any_filled = Signal(name="any_filled")
        m.d.sync += any_filled.eq((any_filled & ~self.ends) | (self.has_block & self.filled))
        has_size = delayed(m, (at == layout.beats - 1) & whole, 2)
        self.is_ours = has_size & delayed(m, signed.all()) & any_filled
        self.stamp = self._stamp(lidar)

    def _positions(self, last: Value) -> tuple[dict[Part, Signal], dict[Part, Value]]:
        """The beat's place in its packet, block and record, and whether it is in one."""
        m, layout, bus = self._m, self._layout, self._layout.bus_bytes
        sizes = {part: layout.bytes_of(part) // bus for part in Part}
        at = {part: Signal(range(size + 1), name=f"in_{part}") for part, size in sizes.items()}

        def within(place: Signal, start: int, size: int) -> Value:
            return wire(m, (place >= start // bus) & (place < (start + size) // bus), name="within")

        in_block = within(at[Part.PACKET], layout.header, layout.blocks * layout.block_bytes)
        records = within(at[Part.BLOCK], layout.block_header, layout.records * layout.record_bytes)
        inside = {Part.PACKET: self._beat, Part.BLOCK: self._beat & in_block}
        inside[Part.RECORD] = inside[Part.BLOCK] & records
        for part, place in at.items():
            # A packet that is too long stops the count, where it would begin again.
            stops = place + (place != sizes[part])
            with m.If(last):
                m.d.sync += place.eq(0)
            with m.Elif(inside[part]):
                m.d.sync += place.eq(
                    stops if part is Part.PACKET else next_count(place, sizes[part])
                )
        return at, inside

    def _is_at(self, part: Part, byte: int) -> Value:
        return self._inside[part] & (self._at[part] == byte // self._layout.bus_bytes)

    def _field(self, field: Bits) -> Value:
        """A register that has `field` from the cycle after its last byte."""
        value = Signal(8 * len(field.bytes), name="field", reset_less=True)
        for i, byte in enumerate(field.bytes):
            with self._m.If(self._is_at(field.part, byte)):
                lane = self._data.word_select(byte % self._layout.bus_bytes, 8)
                self._m.d.sync += value.word_select(i, 8).eq(lane)
        return value[: field.bits]

    def _stamp(self, lidar: Lidar) -> Value:
        m, layout, stamps = self._m, self._layout, Stamps.of(lidar)

        def of_last_filled_block(value: Value) -> Value:
            kept = Signal(len(value), name="kept", reset_less=True)
            with m.If(self.has_block & self.filled):
                m.d.sync += kept.eq(value)
            return kept

        field = layout.turn or layout.time
        value = self._field(field)
        value = delayed(m, value) if field.part is Part.PACKET else of_last_filled_block(value)
        if layout.turn:
            value = Cat(of_last_filled_block(self.angle), value)[stamps.shift :]
        return value[: stamps.bits]
