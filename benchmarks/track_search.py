"""The accuracy and the speed of `eventcone find`.

python benchmarks/track_search.py images SETS
python benchmarks/track_search.py halves OUT VIDEO
python benchmarks/track_search.py speed [--tracks 100000]

SETS has checkouts of Khoa-Nguyen-Truong/Vehicle-Re-ID-Dataset and aditi184/Person_Re-Identification. OUT is a run of VIDEO.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from eventcone_stages.appearance.descriptor import compute_similarities, describe_views
from eventcone_stages.appearance.views import crop_view
from eventcone_stages.contract import Run
from eventcone_stages.log import search_index
from eventcone_stages.log.frame_buffer import FrameBuffer
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.log.track_store import scenes
from eventcone_stages.log.track_summaries import TrackSummarizer
from eventcone_stages.log.writer import LogWriter
from eventcone_stages.search import COLOR_NAMES, TrackQuery, find_tracks
from eventcone_stages.search.example_image import describe_image
from eventcone_stages.sources.video.stage import Video

MIN_SAMPLE_COUNT = 20
"""Of a track that is split into halves: two seconds."""


def report_ranks(title, queries, gallery, indices=None):
    """Print how often `gallery[indices[n]]` is first, and among the first five, for `queries[n]`."""
    similarities = np.array([compute_similarities(gallery, query) for query in queries])
    expected = similarities[np.arange(len(queries)), np.arange(len(queries)) if indices is None else indices]
    ranks = (similarities >= expected[:, None]).sum(axis=1)
    print(f"{title}: first {np.mean(ranks == 1):.1%}, top five {np.mean(ranks <= 5):.1%}; {len(ranks)} in {len(gallery)}")


def describe_crops(paths, is_person):
    images = [cv2.imread(path) for path in paths]
    boxes = [np.array([[0.0, 0.0, *bgr.shape[1::-1]]]) for bgr in images]
    views = [crop_view(bgr, box[0], box[: int(is_person)]) for bgr, box in zip(images, boxes, strict=True)]
    return describe_views(views).descriptor


def surround_with_road(path):
    """Return a 1280x720 JPEG of the crop at `path`, off-centre on its own border's colour."""
    crop = cv2.imread(path)
    crop = cv2.resize(crop, None, fx=(scale := 240 / max(crop.shape[:2])), fy=scale)
    image = np.full((720, 1280, 3), np.median([*crop[0], *crop[-1]], axis=0), np.uint8)
    image[350 : 350 + crop.shape[0], 800 : 800 + crop.shape[1]] = crop
    return cv2.imencode(".jpg", image)[1].tobytes()


def measure_images(sets_directory):
    directory = sets_directory / "Vehicle-Re-ID-Dataset"
    paths = {path.name: path for path in directory.glob("images/*/*_cam1.jpg")}
    splits = {name: sorted(paths.keys() & (directory / f"{name}.txt").read_text().split()) for name in ("test", "val")}
    first_paths, test_count = [paths[name] for names in splits.values() for name in names], len(splits["test"])
    second_paths = [path.with_name(path.name.replace("cam1", "cam2")) for path in first_paths]
    first, second = (
        [describe_crops([path], path.name.startswith("motorcycle")) for path in each] for each in (first_paths, second_paths)
    )
    for title, queries, gallery in [("camera 1 to 2", first, second), ("camera 2 to 1", second, first)]:
        report_ranks(f"test vehicles, {title}", queries[:test_count], gallery[:test_count])
        report_ranks(f"test and validation vehicles, {title}", queries, gallery)
    report_ranks("camera 2 as --image", [describe_image(path.read_bytes()) for path in second_paths], first)
    report_ranks("the same in a 720p image", [describe_image(surround_with_road(path)) for path in second_paths], first)

    directory = sets_directory / "Person_Re-Identification/data"
    people = sorted([*directory.glob("train/*/"), *directory.glob("val/all_imgs/*/")])
    tracks = {
        (camera, start): [describe_crops(sorted(person.glob(f"0{camera}_*"))[start::2], True) for person in people]
        for camera, start in [(1, 0), (1, 1), (2, 0)]
    }
    report_ranks("people, other angles in the same camera", tracks[1, 1], tracks[1, 0])
    report_ranks("people, the other camera", tracks[2, 0], tracks[1, 0])


def measure_halves(directory, video_path):
    with Log(directory) as log:
        samples = {sample.stamp.index: sample for sample in scenes(log, log.list_streams()[0]["name"])}
    frame_indices = defaultdict(list)
    for index, sample in samples.items():
        for state in sample.states:
            frame_indices[state.id].append(index)
    middles = {track_id: indices[len(indices) // 2] for track_id, indices in frame_indices.items()}
    summarizer, source, buffer = TrackSummarizer(None), Video(input=video_path), FrameBuffer()
    source.open(Run())
    for frame in source.read():
        if sample := samples.get(index := frame.stamp.index):
            buffer.add_frame(frame)
            states = tuple(state._replace(id=state.id if index < middles[state.id] else -state.id) for state in sample.states)
            summarizer.update(replace(sample, states=states, ended=()), buffer.find_nearest(frame.stamp.time_s))
            buffer.evict_frames(frame.stamp.time_s, ())
    source.close()
    rows = {row.id: row for row in summarizer.list_open()}
    ids = [track_id for track_id, indices in frame_indices.items() if len(indices) >= MIN_SAMPLE_COUNT]
    for title, is_pedestrian in [("vehicles", False), ("pedestrians", True)]:
        if indices := [n for n, track_id in enumerate(ids) if (rows[track_id].label == "pedestrian") == is_pedestrian]:
            report_ranks(title, [rows[-ids[n]].descriptor for n in indices], [rows[each].descriptor for each in ids], indices)


def measure_speed(track_count):
    rng, view = np.random.default_rng(0), np.zeros((48, 64, 3), np.uint8)
    descriptor_size = len(describe_views([view]).descriptor)
    with tempfile.TemporaryDirectory() as name:
        directory, writer = Path(name), LogWriter(Path(name, "events.db"))
        with search_index.open_index(directory / search_index.FILE_NAME, create=True) as db:
            for stream in (f"2030-01-31_08-00-00_front_{index}" for index in range(100)):
                writer.begin_stream(stream, "front", start_s=0, end_s=track_count)
                tracks = [
                    search_index.IndexedTrack(
                        n,
                        "car",
                        "suv",
                        n,
                        n + 5,
                        n,
                        52.0,
                        13.0,
                        COLOR_NAMES[n % len(COLOR_NAMES)],
                        rng.bytes(descriptor_size),
                        rng.bytes(1000),
                    )
                    for n in range(track_count // 100)
                ]
                search_index.write_tracks(db, stream, tracks)
        writer.close()
        like = stream, 1
        for title, query in {
            "like a track": TrackQuery(like=like),
            "with a class and a place that all match": TrackQuery(Query(classes=["suv"]), like=like, near=(52, 13, 100)),
            "by colour": TrackQuery(colors=["red"]),
            "like an image, first": (
                by_image := TrackQuery(image=cv2.imencode(".jpg", cv2.resize(view, (1280, 720)))[1].tobytes())
            ),
            "like an image, again": by_image,
        }.items():
            start_s = time.process_time()
            row_count = len(find_tracks(directory, query))
            print(f"{title}: {time.process_time() - start_s:.2f} s of CPU for {row_count} rows")
        command = [sys.executable, "-m", "eventcone", "find", name, "--like", "1", "--stream", stream]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        print(f"the whole command: {sum(os.times()[2:4]):.2f} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["images", "halves", "speed"])
    parser.add_argument("paths", type=Path, nargs="*")
    parser.add_argument("--tracks", type=int, default=100_000)
    arguments = parser.parse_args()
    if arguments.measure == "speed":
        measure_speed(arguments.tracks)
    else:
        {"images": measure_images, "halves": measure_halves}[arguments.measure](*arguments.paths)
