"""What a block, an operator or a search engine of your own needs, in one file outside StreamGrid.

`block` wraps hardware that you already have. A new operator subclasses `Operator`, and registers
its `kernel` and, for RTL, its `hardware`. A search engine is a function from a `Search` to one.
"""

from streamgrid.dataflow.holding import Holding
from streamgrid.dataflow.operator import Memory, Operator, Read, Schedule, paced
from streamgrid.dataflow.search import Search
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import Counted, Field, StreamType, Tokens
from streamgrid.extend.blocks import block
from streamgrid.extend.circuit import Verilog
from streamgrid.kernels.evaluate import kernel
from streamgrid.rtl_templates.site import Site, hardware

__all__ = [
    "Counted",
    "Field",
    "Holding",
    "Memory",
    "Operator",
    "Read",
    "Schedule",
    "Search",
    "Site",
    "StreamType",
    "Timing",
    "Tokens",
    "Verilog",
    "block",
    "hardware",
    "kernel",
    "paced",
]
