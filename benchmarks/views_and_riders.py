"""How well the detector tells a car's view, and a rider from a pedestrian, against KITTI's labels.

python benchmarks/views_and_riders.py DATA/video
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from eventcone_stages.contract import Run
from eventcone_stages.detection.ism.stage import IsmDetector
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.sources.video.reader import read_frames

MIN_HEIGHT_PX = 25


def main(data):
    errors_deg, confusions = [], []
    for labels in sorted(data.glob("kitti-*/labels.txt")):
        ground_truth, detector = defaultdict(list), IsmDetector(min_score=0.5)
        detector.open(Run())
        for row in map(str.split, labels.read_text().splitlines()):
            if float(row[9]) - float(row[7]) >= MIN_HEIGHT_PX and float(row[3]) <= 0 and int(row[4]) <= 1:
                ground_truth[int(row[0])].append((row[2], float(row[5]), np.array([row[6:10]], float)))
        for frame in read_frames(labels.with_name("video.mp4")):
            actual = detector.process(frame)
            for kind, alpha, box in ground_truth[frame.stamp.index]:
                same = actual.take(compute_iou_matrix(box, actual.boxes)[0] > 0.5)
                if kind == "Cyclist":
                    confusions.append("pedestrian" in same.labels)
                elif kind == "Car" and "car" in same.labels:
                    errors_deg.append(np.degrees(np.arccos(np.cos(same.views_rad[same.labels == "car"][0] - alpha))))
    known = np.array(errors_deg)[np.isfinite(errors_deg)]
    print(f"{len(errors_deg)} cars: view given for {len(known) / len(errors_deg):.0%}")
    print(f"median error {np.median(known):.0f} degrees; {np.mean(known > 90):.0%} the wrong way round")
    print(f"{len(confusions)} cyclists: {np.mean(confusions):.0%} reported as pedestrians")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
