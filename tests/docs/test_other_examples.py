"""Blocks that hold data, output or a diagram agree with the product, and no block goes unchecked."""

import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from docs.examples import EXAMPLES, REPOSITORY, find_example, parse_examples
from docs.exemptions import EXEMPT_BLOCKS, is_exempt
from docs.inputs import read_summary
from release.cli_helpers import run_cli


def check_ground_points(text):
    Path("points.csv").write_text(text)
    cv2.imwrite("still.jpg", np.full((360, 640, 3), 128, np.uint8))
    output = run_cli("calibrate", "still.jpg", "--points", "points.csv", "--out", "fitted.yaml")
    assert float(re.search(r"residual ([\d.]+) px", output)[1]) < 1
    assert yaml.safe_load(Path("fitted.yaml").read_text())["height_m"] > 0


def check_detections(text):
    Path("example.csv").write_text(text)
    Path("example.yaml").write_text("{mount: fixed, image_size: [640, 360]}")
    run_cli("run", "--detections", "example.csv", "--fps", 10, "--camera", "example.yaml", "--export", "detections")
    assert read_summary("eventcone-out")["frames"] == 1
    [_, exported], [_, provided] = (
        [line.split(",") for line in content.splitlines()]
        for content in (Path("eventcone-out/detections.csv").read_text(), text)
    )
    assert exported[:2] == provided[:2]
    assert list(map(float, exported[2:-1])) == pytest.approx(list(map(float, provided[2:]))) and exported[-1] == ""


def check_error_messages(text):
    """The messages are those of the page's configuration with three errors put into it."""
    config = find_example("yaml", r"^stages:")
    for correct, incorrect in [
        ("classes: [pedestrian]", "modle: x.ism"),
        ("lag_s: 0.5", "lag_s: soon"),
        ("[detections, tracks]", "[detections, track]"),
    ]:
        config = config.replace(correct, incorrect)
    Path("gate.yaml").write_text(config)
    result = subprocess.run([sys.executable, "-m", "eventcone", "check", "gate.yaml"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (2, text)


def check_diagram(text):
    """Each edge of the diagram is an edge of the dashcam preset, and is dotted if it has a delay."""
    graph = run_cli("graph", "dashcam")
    names = dict(re.findall(r'(\w+)\["<b>(\w+)</b>', graph))
    edges = re.findall(r"(?m)^ *(\w+) (-[-.]).*> (\w+)$", graph)
    actual = {(names[source], names[target], arrow == "-.") for source, arrow, target in edges}
    documented = {
        (source, target, "-.->" in line)
        for line in text.splitlines()[1:]
        for source, target in pairwise(re.findall(r"\w+", line))
    }
    assert documented and documented <= actual


BLOCK_CHECKS = {
    r"u,v,east_m,north_m": check_ground_points,
    r"frame,class,": check_detections,
    r"gate\.yaml:\d+:": check_error_messages,
    r"flowchart ": check_diagram,
}
CARD_LISTING = find_example("text", r"^eventcone-out/")
"""`command_checks.check_card_run` compares it with a run."""
OTHER_EXAMPLES = [
    example
    for example in EXAMPLES
    if example.language not in ("sh", "python", "yaml")
    and example.text != CARD_LISTING
    and not is_exempt(example.text, EXEMPT_BLOCKS)
]


@pytest.mark.parametrize("example", OTHER_EXAMPLES, ids=str)
def test_other_example(example, working_directory):
    checks = [check for pattern, check in BLOCK_CHECKS.items() if re.match(pattern, example.text)]
    assert checks, f"check this block here, or list it in exemptions.py:\n{example.text}"
    for check in checks:
        check(example.text)


def test_every_fence_belongs_to_an_extracted_block():
    for path in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")]:
        markdown = path.read_text("utf-8")
        fence_count = len(re.findall(r"(?m)^[ >]*(?:```|~~~)", markdown))
        assert fence_count == 2 * len(parse_examples(path.name, markdown)), path.name
