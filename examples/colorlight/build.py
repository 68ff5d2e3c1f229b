"""Builds the bitstream for a Colorlight 5A-75B. It has not run on a board.

    python examples/colorlight/build.py -o out

The exit status is 1 if a clock misses its rate.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

from gateware import CLOCK, LIDAR, Design, System
from liteeth.common import eth_phy_description
from liteeth.phy.ecp5rgmii import LiteEthPHYRGMII
from litex.gen import LiteXModule
from litex.soc.cores.clock import ECP5PLL
from litex.soc.interconnect import stream
from litex_boards.platforms.colorlight_5a_75b import Platform
from migen import ClockDomain

NAME = "colorlight"
PACKAGES = {"6.1": "CABGA381", "7.0": "CABGA256", "8.0": "CABGA256"}


class RegisteredPhy(LiteXModule):
    """The first RGMII port, with a register each way, since its pins are far from the logic."""

    dw = 8

    def __init__(self, platform: Platform) -> None:
        pads = platform.request("eth_clocks", 0), platform.request("eth", 0)
        self.rgmii = rgmii = LiteEthPHYRGMII(*pads, tx_delay=0, with_inband_status=False)
        self.sink, self.source = (stream.Endpoint(eth_phy_description(8)) for _ in range(2))
        self.comb += self.sink.ready.eq(1)
        for clocked, given, taken in (
            (self.sync.eth_tx, self.sink, rgmii.sink),
            (self.sync.eth_rx, rgmii.source, self.source),
        ):
            clocked += given.connect(taken, keep={"valid", "last", "data"})


class Board(LiteXModule):
    def __init__(self, platform: Platform, design: Design) -> None:
        self.cd_sys = ClockDomain()
        self.pll = ECP5PLL()
        self.pll.register_clkin(platform.request("clk25"), 25e6)
        self.pll.create_clkout(self.cd_sys, CLOCK)
        self.phy = RegisteredPhy(platform)
        self.system = System(self.phy, design)
        # The LED changes every eight turns.
        self.comb += platform.request("user_led_n", 0).eq(self.system.turns[3])


def write_sources(design: Design, folder: Path, revision: str) -> list[str]:
    """Writes the system's Verilog and its pins, and gives the sources as `folder` sees them."""
    platform = Platform(revision)
    platform.build(Board(platform, design), build_dir=str(folder), build_name=NAME, run=False)
    return [f"{NAME}.v", *(str(path.relative_to(folder)) for path in design.sources)]


def run(program: str, folder: Path, *arguments: str) -> None:
    found = shutil.which(program) or shutil.which(f"yowasp-{program}")
    if found is None:
        sys.exit(f"{program} is not on PATH. docs/system.md says how to install it.")
    subprocess.run([found, *arguments], cwd=folder, check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("capture", type=Path, nargs="?", help="of your unit, for its calibration")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--revision", choices=PACKAGES, default="8.0", help="of the board")
    parser.add_argument("--lidar", default=LIDAR)
    parser.add_argument("--seed", default="1", help="of the placement")
    args = parser.parse_args()
    folder = args.output.resolve()
    design = Design(folder / "design", args.lidar, args.capture)
    sources = " ".join(write_sources(design, folder, args.revision))

    script = f"read_verilog -DSTREAMGRID_ROM_IN_RAM {sources}; "
    script += f"synth_ecp5 -nowidelut -top {NAME} -json {NAME}.json"
    run("yosys", folder, "-q", "-q", "-l", "yosys.log", "-p", script)
    placing = ["--25k", "--speed", "6", "--package", PACKAGES[args.revision], "--seed", args.seed]
    placing += ["--json", f"{NAME}.json", "--lpf", f"{NAME}.lpf", "--textcfg", f"{NAME}.config"]
    placing += ["--placer-heap-timingweight", "30", "--timing-allow-fail"]
    run("nextpnr-ecp5", folder, *placing, "--report", "route.json", "-q", "--log", "nextpnr.log")

    report = json.loads((folder / "route.json").read_text())
    for name, clock in report["fmax"].items():
        print(f"{name}: {clock['achieved']:.1f} MHz, of the {clock['constraint']:.0f} needed")
    if any(clock["achieved"] < clock["constraint"] for clock in report["fmax"].values()):
        print("A clock misses its rate, so there is no bitstream. Try another --seed.")
        return 1
    run("ecppack", folder, "--compress", f"{NAME}.config", "--bit", f"{NAME}.bit")
    print(f"Wrote {folder / NAME}.bit.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
