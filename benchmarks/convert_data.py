"""Convert the extracted public downloads to the directory layout of accuracy.py. See docs/accuracy.md.

python benchmarks/convert_data.py DATA --kitti-tracking DIR --kitti-raw DIR --kitti-odometry DIR --mot15 DIR --mot17 DIR
"""

import argparse
import sys
from pathlib import Path

from conversion.kitti import read_odometry_sequence, read_raw_sequence, read_tracking_sequence
from conversion.layout import write_sequence
from conversion.mot import read_mot15_sequence, read_mot17_sequence

KITTI_FRAME_COUNTS = {0: 154, 2: 233, 3: 144, 4: 314, 5: 297, 7: 800, 9: 803, 11: 373, 13: 340, 16: 209, 17: 145, 20: 837}
READERS = {
    "kitti-tracking": read_tracking_sequence,
    "kitti-raw": read_raw_sequence,
    "kitti-odometry": read_odometry_sequence,
    "mot15": read_mot15_sequence,
    "mot17": read_mot17_sequence,
}
SEQUENCES = [
    ("video/kitti-0002", "kitti-tracking", "0002", range(91)),
    ("video/kitti-0017", "kitti-tracking", "0017", range(145)),
    ("video/kitti-raw-0001", "kitti-raw", "2011_09_26/2011_09_26_drive_0001_sync", range(108)),
    ("video/kitti-odometry-00", "kitti-odometry", "00", range(200)),
    ("video/eth-sunnyday", "mot15", "ETH-Sunnyday", range(354)),
    ("video/pets09-s2l1", "mot15", "PETS09-S2L1", range(795)),
    ("video/tud-stadtmitte", "mot15", "TUD-Stadtmitte", range(179)),
    ("video/mot17-09", "mot17", "MOT17-09-FRCNN", range(525)),
    ("boxes/pets09-s2l1", "mot15", "PETS09-S2L1", range(795)),
    ("boxes/tud-stadtmitte", "mot15", "TUD-Stadtmitte", range(179)),
    ("boxes/mot17-02", "mot17", "MOT17-02-FRCNN", range(301, 600)),
    ("boxes/mot17-09", "mot17", "MOT17-09-FRCNN", range(263, 525)),
    *(
        (f"boxes/kitti-{number:04}", "kitti-tracking", f"{number:04}", range(frame_count))
        for number, frame_count in KITTI_FRAME_COUNTS.items()
    ),
]
"""Output path, data set, sequence name in the data set, 0-based frame indices."""


def main() -> None:
    """Convert the sequences of each data set that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    for dataset in READERS:
        parser.add_argument(f"--{dataset}", dest=dataset, type=Path, metavar="DIR", help="root of the extracted files")
    arguments = vars(parser.parse_args())
    if not any(arguments[dataset] for dataset in READERS):
        parser.error(f"at least one of --{', --'.join(READERS)} is required")
    for output_path, dataset, name, frame_indices in SEQUENCES:
        if root := arguments[dataset]:
            try:
                sequence = READERS[dataset](root, name, frame_indices)
                write_sequence(sequence, arguments["output_directory"] / output_path, output_path.startswith("video/"))
            except (OSError, ValueError) as error:
                sys.exit(f"{output_path}: {error}")
            print(output_path)


if __name__ == "__main__":
    main()
