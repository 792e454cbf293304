"""The peer's side of `peers.py`, run by the Python of an environment that has ultralytics, openvino, onnx, nncf and lap.

For each line "VIDEO<tab>FRAMES" on standard input it tracks that many frames, and prints its steady frames a second.
"""

import os
import sys
import time
from itertools import islice
from pathlib import Path

WARM_UP = 5
"""Frames that are not timed. The first one loads and compiles the network."""
SIDE, STRIDE = 640, 32
CALIBRATION_IMAGE_COUNT = 8


def disable_network_access(home: Path) -> None:
    """Give both libraries settings of their own, with telemetry, update checks and installing switched off."""
    (home / "intel").mkdir(parents=True, exist_ok=True)
    (home / "intel/openvino_telemetry").write_text("0")
    os.environ.update(HOME=str(home), LOCALAPPDATA=str(home), YOLO_CONFIG_DIR=str(home), CI="true")
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    sys.modules["openvino_telemetry"] = None  # OpenVINO then uses its own stub, which sends nothing.
    from ultralytics import settings

    settings.update(sync=False)


def export_network(video: str, weights: str, home: Path) -> tuple[Path, list[int]]:
    """An INT8 OpenVINO network for the smallest input that holds this video at 640, which is the peer's fastest."""
    import cv2
    from ultralytics import YOLO

    capture = cv2.VideoCapture(video)
    sides = capture.get(cv2.CAP_PROP_FRAME_HEIGHT), capture.get(cv2.CAP_PROP_FRAME_WIDTH)
    size = [-(-round(side * SIDE / max(sides)) // STRIDE) * STRIDE for side in sides]
    directory = home / f"{Path(weights).stem}-{Path(weights).suffix[1:]}-{size[1]}x{size[0]}_openvino_model"
    if not directory.exists():
        (images := home / f"{directory.name}-calibration/images").mkdir(parents=True, exist_ok=True)
        for index in range(CALIBRATION_IMAGE_COUNT):
            cv2.imwrite(images / f"{index}.jpg", capture.read()[1])
        (data := images.with_name("data.yaml")).write_text(f"{{path: '{images.parent}', train: images, val: images, nc: 80}}")
        Path(YOLO(weights).export(format="openvino", imgsz=size, int8=True, data=str(data))).replace(directory)
    return directory, size


def measure_fps(video: str, frames: int, weights: str, home: Path) -> float:
    """Decoding included, nothing drawn, threads at their defaults."""
    from ultralytics import YOLO

    directory, size = export_network(video, weights, home)
    results = YOLO(directory, task="detect").track(video, stream=True, tracker="bytetrack.yaml", imgsz=size, verbose=False)
    times_s = [time.perf_counter() for _ in islice(results, frames)][WARM_UP:]
    return (len(times_s) - 1) / (times_s[-1] - times_s[0])


def main() -> None:
    """Arguments: a directory for the exported networks, and the weights."""
    home, responses = Path(sys.argv[1]), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    disable_network_access(home)
    os.chdir(home)
    for line in sys.stdin:
        video, frames = line.rstrip("\n").split("\t")
        print(measure_fps(video, int(frames), sys.argv[2], home), file=responses, flush=True)


if __name__ == "__main__":
    main()
