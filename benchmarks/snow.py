"""`denoise` on labelled snow, with its settings chosen on one scan and scored on the other.

    python benchmarks/snow.py SCAN SCAN [--backend cycle]

Each SCAN is one of SnowyKITTI's. The exit status is 1 unless both IoUs are at least 0.85.
"""

import argparse
import sys

import streamgrid as sg

LEAST_IOU = 0.85


def best_settings(scan: str) -> dict[str, float]:
    """The best of the space that `explore` searches on labels."""
    space = sg.bundled_pipelines()["denoise"].space([sg.read(scan)])
    settings = sg.explore("denoise", scan, sweep=space, workers=0).report["front"][-1]["settings"]
    return {name: settings[name] for name in space}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scans", nargs=2)
    parser.add_argument("--backend", default="rtl")
    args = parser.parse_args()
    scores = []
    for tuned_on, scored_on in (args.scans, args.scans[::-1]):
        settings = best_settings(tuned_on)
        report = sg.run("denoise", scored_on, backend=args.backend, settings=settings).report
        scores.append(report["quality"]["iou"])
        figures = ", ".join(f"{name} {value:.3f}" for name, value in report["quality"].items())
        print(f"{scored_on}, with {settings}: {figures}", flush=True)
    return int(min(scores) < LEAST_IOU)


if __name__ == "__main__":
    sys.exit(main())
