# /// script
# requires-python = ">=3.14"
# dependencies = ["trackeval==1.3.0", "numpy>=2.5", "pyyaml>=6.0.5"]
# ///
"""Print the accuracy metrics of a results directory as JSON. docs/accuracy.md defines them.

    uv run --script benchmarks/score.py DATA/video RESULTS

TrackEval requires opencv-python, which overwrites opencv-python-headless: do not install it beside eventcone.
"""

import argparse
import json
import sys
from pathlib import Path

from scoring.detection import compute_ap_metrics
from scoring.odometry import compute_drift_metrics
from scoring.ranges import compute_range_metrics
from scoring.sequences import find_sequences
from scoring.tracking import compute_tracking_metrics

METRIC_FUNCTIONS = (compute_drift_metrics, compute_ap_metrics, compute_range_metrics, compute_tracking_metrics)


def main() -> None:
    """Exit with status 1 if an input file is missing or invalid."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_directory", type=Path, help="one subdirectory per sequence, with the ground truth")
    parser.add_argument("results_directory", type=Path, help="the --out directory of accuracy.py")
    arguments = parser.parse_args()
    metrics: dict[str, float] = {}
    try:
        sequences = find_sequences(arguments.data_directory, arguments.results_directory)
        for compute_metrics in METRIC_FUNCTIONS:
            metrics |= compute_metrics(sequences)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    rounded_metrics = {name: round(metrics[name], 2) for name in sorted(metrics)}
    print(json.dumps({"sequences": len(sequences), **rounded_metrics}, indent=2))


if __name__ == "__main__":
    main()
