"""CPU time and peak memory of `streamgrid.read`, from 1 to 10 million points.

    python benchmarks/reading.py [--millions 1 3 10] [--formats ply xyz ...]

Each file has x, y, z and intensity, and is read in a fresh process. Needs Linux, and about
400 MB of temporary disk.
"""

import argparse
import multiprocessing
import re
import struct
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import lzf
import numpy as np

from streamgrid import PointCloud, read, write

FORMATS = ["bin", "npy", "ply", "pcd", "lzf.pcd", "las", "laz", "ascii.ply", "xyz", "comma.csv"]
BLOCK = 100_000


def make(path: Path, kind: str, count: int) -> None:
    """A file of `count` points: one random block, repeated."""
    rng = np.random.default_rng(0)
    block = np.c_[rng.normal(0, [20, 20, 1], (BLOCK, 3)), rng.integers(0, 256, BLOCK)]
    block = block[:count].astype(np.float32)
    if kind in ("ascii.ply", "xyz", "comma.csv"):
        make_text(path, kind, block, count)
        return
    rows = np.tile(block, (count // len(block), 1))
    if kind == "bin":
        rows.tofile(path)
    elif kind == "lzf.pcd":
        packed = lzf.compress(rows.T.tobytes(), 2 * rows.nbytes)
        header = f"FIELDS x y z intensity\nPOINTS {count}\nDATA binary_compressed\n"
        path.write_bytes(header.encode() + struct.pack("<II", len(packed), rows.nbytes) + packed)
    else:
        write(path, PointCloud(rows[:, :3], attributes={"intensity": rows[:, 3]}))


def make_text(path: Path, kind: str, block: np.ndarray, count: int) -> None:
    text = "".join(f"{x:.3f} {y:.3f} {z:.3f} {i:.0f}\n" for x, y, z, i in block.tolist())
    if kind == "comma.csv":
        text = text.replace(" ", ";").replace(".", ",")
    with path.open("w") as file:
        if kind == "ascii.ply":
            file.write(f"ply\nformat ascii 1.0\nelement vertex {count}\n")
            file.writelines(f"property float {name}\n" for name in ("x", "y", "z", "intensity"))
            file.write("end_header\n")
        file.writelines([text] * (count // len(block)))


def peak_bytes() -> int:
    # Unlike getrusage's, this peak is not inherited from the parent process.
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(path: Path, warm_up: Path) -> tuple[int, float, int]:
    """Points, CPU seconds and added peak memory, once `warm_up` has caused the imports."""
    read(warm_up)
    memory, start = peak_bytes(), time.process_time()
    cloud = read(path)
    return len(cloud.points), time.process_time() - start, peak_bytes() - memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[1, 3, 10])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    args = parser.parse_args()
    print("| format | " + " | ".join(f"{millions} M points" for millions in args.millions) + " |")
    print("|---" * (1 + len(args.millions)) + "|")
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with fresh, tempfile.TemporaryDirectory() as folder:
        for kind in args.formats:
            path, warm_up = Path(folder, f"large.{kind}"), Path(folder, f"small.{kind}")
            make(warm_up, kind, 1000)
            cells = []
            for millions in args.millions:
                make(path, kind, millions * 10**6)
                points, seconds, memory = fresh.submit(measure, path, warm_up).result()
                assert points == millions * 10**6
                cells.append(f"{seconds:.2f} s, {memory / 1e6:.0f} MB")
            path.unlink()
            print(f"| `{kind}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
