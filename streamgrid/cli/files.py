"""`streamgrid info`, and the reader options that every command with an INPUT shares."""

import argparse
import json
from dataclasses import asdict, fields

import streamgrid
from streamgrid.cli.types import Commands
from streamgrid.settings import Setting


def add_reader_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading", "needed only where a file leaves something open")
    add = group.add_argument
    columns = "columns of a .bin, text or .npy file: a count, or names such as _,x,y,z,intensity"
    add("--columns", metavar="N|NAMES", help=columns)
    add("--delimiter", metavar="CHAR", help="what separates text columns; also 'tab' or 'space'")
    add("--decimal", metavar="CHAR", help="the decimal mark of a text file: '.' or ','")
    add("--encoding", metavar="NAME", help="of a text file, if not UTF-8 or marked UTF-16")
    add("--array", metavar="NAME", help="the array of an .npz that holds the points")
    layout = "whether an A x B x 3 array is one image or A frames"
    add("--layout", choices=["pointmap", "batch"], help=layout)
    add("--intrinsics", metavar="FILE|FX,FY,CX,CY", help="the camera of an RGB-D folder")
    add("--depth-scale", metavar="N", type=float, help="depth image units in a metre")
    add("--poses", metavar="FILE", help="camera-to-world poses of an RGB-D folder, or 'none'")
    add("--metadata", metavar="FILE", help="an Ouster's .json, or a .toml that describes a sensor")
    add("--calibration", metavar="FILE", help="a Velodyne's beams, in ROS's YAML")
    add("--topic", metavar="NAME", help="the topic of a bag, or a capture's ADDRESS:PORT")


def reader_options(args: argparse.Namespace) -> dict[str, str | float]:
    """The reader options that were given, as keywords for `read` and `read_frames`."""
    from streamgrid.cloud.files.options import ReadOptions

    given = {option.name: getattr(args, option.name) for option in fields(ReadOptions)}
    return {name: value for name, value in given.items() if value is not None}


def add_info_command(commands: Commands) -> None:
    summary = "count an input's points, and show its bounds and fields"
    parser = commands.add_parser("info", help=summary, description=summary)
    parser.add_argument("inputs", metavar="INPUT", nargs="+", help="a file, folder or glob")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--limit", metavar="N", type=int, help="take the first N frames")
    add_reader_options(parser)
    parser.set_defaults(handler=_info)


def _info(args: argparse.Namespace) -> int:
    summary = asdict(streamgrid.info(args.inputs, limit=args.limit, **reader_options(args)))
    if args.json:
        print(json.dumps(summary))
    else:
        for key, value in summary.items():
            print(f"{key:<14} {_show(value)}")
    return 0


def _show(value: Setting) -> str:
    if isinstance(value, list):
        return " ".join(map(_show, value))
    if isinstance(value, float):
        return f"{value:.{12 if abs(value) >= 1e4 else 7}g}"
    return "none" if value is None else str(value)
