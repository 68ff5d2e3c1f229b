"""Which names the top module may have."""

import re

from streamgrid.errors import InputError

TOP = "streamgrid_top"
HARNESS = "streamgrid_bench"
MONITOR = "streamgrid_monitor"
# With this macro a preset table is a memory with initial content, and without it logic.
ROM_IN_RAM = "STREAMGRID_ROM_IN_RAM"

# The reserved words of SystemVerilog, which include Verilog's, and its built-in package's names.
_RESERVED = """
accept_on alias always always_comb always_ff always_latch and assert assign assume automatic before
begin bind bins binsof bit break buf bufif0 bufif1 byte case casex casez cell chandle checker class
clocking cmos config const constraint context continue cover covergroup coverpoint cross deassign
default defparam design disable dist do edge else end endcase endchecker endclass endclocking
endconfig endfunction endgenerate endgroup endinterface endmodule endpackage endprimitive endprogram
endproperty endsequence endspecify endtable endtask enum event eventually expect export extends
extern final first_match for force foreach forever fork forkjoin function generate genvar global
highz0 highz1 if iff ifnone ignore_bins illegal_bins implements implies import incdir include
initial inout input inside instance int integer interconnect interface intersect join join_any
join_none large let liblist library local localparam logic longint macromodule matches medium
modport module nand negedge nettype new nexttime nmos nor noshowcancelled not notif0 notif1 null or
output package packed parameter pmos posedge primitive priority program property protected pull0
pull1 pulldown pullup pulsestyle_ondetect pulsestyle_onevent pure rand randc randcase randsequence
rcmos real realtime ref reg reject_on release repeat restrict return rnmos rpmos rtran rtranif0
rtranif1 s_always s_eventually s_nexttime s_until s_until_with scalared sequence shortint shortreal
showcancelled signed small soft solve specify specparam static string strong strong0 strong1 struct
super supply0 supply1 sync_accept_on sync_reject_on table tagged task this throughout time
timeprecision timeunit tran tranif0 tranif1 tri tri0 tri1 triand trior trireg type typedef union
unique unique0 unsigned until until_with untyped use uwire var vectored virtual void wait wait_order
wand weak weak0 weak1 while wildcard wire with within wor xnor xor
mailbox process semaphore std
"""
KEYWORDS = frozenset(_RESERVED.split())


def check_top(name: object) -> None:
    """Benches and users' own Verilog must be able to instantiate the top by this name."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", name):
        raise InputError(f"--top {name} is not a Verilog name. Use letters, digits and _.")
    if name in KEYWORDS:
        raise InputError(
            f"--top {name} is a reserved word of Verilog or SystemVerilog. Use another name, "
            f"such as {name}_top."
        )
    if name in (HARNESS, MONITOR):
        raise InputError(f"--top {name} is the name of a module of the bench. Use another.")
