import json

import cv2
import numpy as np
import pytest

from eventcone_stages.detection.ism.labels import read_labels
from eventcone_stages.errors import InputError

BOX = (20, 10, 60, 40)


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "images").mkdir()
    for name in ("a", "empty"):
        cv2.imwrite(str(tmp_path / f"images/{name}.png"), np.zeros((100, 200, 3), np.uint8))
    return tmp_path


def write_yolo(directory, text, names="names: [Cone, bin]"):
    (directory / "labels").mkdir()
    (directory / "labels/a.txt").write_bytes(text.encode())
    (directory / ("data.yaml" if ":" in names else "classes.txt")).write_text(names)
    return directory


def write_coco(directory, *annotations):
    labels = {
        "images": [{"id": 7, "file_name": "a.png", "width": 200, "height": 100}],
        "annotations": [{"image_id": 7, "category_id": 3, "bbox": [20, 10, 40, 30]} | overrides for overrides in annotations],
        "categories": [{"id": 3, "name": "Cone"}],
    }
    (directory / "labels.json").write_text(json.dumps(labels, indent=1))
    return directory / "labels.json"


@pytest.mark.parametrize(
    "text",
    [
        "0 0.2 0.25 0.2 0.3",
        "\ufeff\r\n0\t.2\t.25\t.2\t.3\r\n\r\n",
        "0 0,2 0,25 0,2 0,3",
        "0,0.2,0.25,0.2,0.3,",
        "0;0,2;0,25;0,2;0,3",
    ],
)
def test_yolo_boxes_parse_with_any_delimiter(directory, text):
    labelled, empty = read_labels(write_yolo(directory, text))
    assert [(annotation.label, annotation.box) for annotation in labelled.annotations] == [("cone", pytest.approx(BOX))]
    assert empty.annotations == ()


@pytest.mark.parametrize("names", ["train: images\nnc: 2\nnames:\n  0: cone\n  1: Bin\n", "cone\n\nbin\n"])
def test_yolo_polygon_becomes_mask(directory, names):
    (annotation,) = read_labels(write_yolo(directory, "1 0.1 0.1 0.3 0.1 0.1 0.4", names))[0].annotations
    assert (annotation.label, annotation.box) == ("bin", pytest.approx(BOX, abs=1))
    assert annotation.mask.mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("0 40 25 40 30", "not pixels"),
        ("2 0.2 0.25 0.2 0.3", "class 2 has no name"),
        ("0 0.2 0.25 0.2", "found 4 numbers"),
        ("0 0.2 0.25 0 0.3", "no area"),
        ("0 0.2 nan 0.2 0.3", "fractions"),
        ("cone 0.2 0.25 0.2 0.3", "cone"),
    ],
)
def test_invalid_yolo_label_reports_file_and_line(directory, line, expected_message):
    with pytest.raises(InputError, match=rf"a\.txt:3: .*{expected_message}"):
        read_labels(write_yolo(directory, f"0 0.2 0.25 0.2 0.3\n\n{line}\n"))


def test_coco_reader_parses_boxes_polygons_views_and_crowds(directory):
    labels = write_coco(directory, {"alpha": 1.0}, {"segmentation": [[20, 10, 60, 10, 20, 40]]}, {"iscrowd": 1})
    box_only, with_polygon, crowd = read_labels(labels)[0].annotations
    assert (box_only.label, box_only.box, box_only.mask, box_only.view_rad) == ("cone", BOX, None, 1.0)
    assert with_polygon.mask.mean() == pytest.approx(0.5, abs=0.05)
    assert crowd.is_crowd


@pytest.mark.parametrize(
    ("overrides", "expected_message"), [({"bbox": [1, 2, -3, 4]}, "positive size"), ({"category_id": 9}, "9 is not listed")]
)
def test_invalid_coco_label_reports_file_and_line(directory, overrides, expected_message):
    path = write_coco(directory, {}, overrides)
    line = [n for n, text in enumerate(path.read_text().splitlines(), 1) if "image_id" in text][1] - 1
    with pytest.raises(InputError, match=rf"labels\.json:{line}: annotation 2: .*{expected_message}"):
        read_labels(path)


@pytest.mark.parametrize(("first", "second", "gap"), [(255, 255, 5), (1, 2, 0)])
def test_masks_give_one_annotation_per_component_or_colour(directory, first, second, gap):
    mask = np.zeros((100, 200), np.uint8)
    mask[10:40, 20:60], mask[10:40, 60 + gap : 90] = first, second
    (directory / "masks").mkdir()
    cv2.imwrite(str(directory / "masks/A_mask.png"), mask)
    annotations = read_labels(directory, "cone")[0].annotations
    assert [(annotation.label, annotation.box) for annotation in annotations] == [
        ("cone", BOX),
        ("cone", (60 + gap, 10, 90, 40)),
    ]


def test_directory_without_labels_reports_supported_formats(directory):
    with pytest.raises(InputError, match="found no COCO"):
        read_labels(directory)
