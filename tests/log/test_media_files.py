import json

import pytest

from eventcone_stages.log.media_files import resolve_media_file


@pytest.mark.parametrize(
    ("replay_of", "name", "is_allowed"),
    [
        ("run/events.db", "../run/snapshots/0000/1.jpg", True),
        ("run/events.db", "../run/trips/a/clips/0000/1.mp4", True),
        ("run/events.db", "../run/private.jpg", False),
        ("run/events.db", "../run/snapshots/link.jpg", False),
        ("run/events.db", "../other/snapshots/0000/1.jpg", False),
        ("run/events.db", "\0", False),
        ("other/snapshots/0000/1.jpg", "../other/snapshots/0000/snapshots/1.jpg", False),
        (None, "../run/snapshots/0000/1.jpg", False),
    ],
)
def test_replay_reaches_only_the_media_of_its_parent(tmp_path, replay_of, name, is_allowed):
    names = ("events.db", "private.jpg", "snapshots/0000/1.jpg", "snapshots/0000/snapshots/1.jpg", "trips/a/clips/0000/1.mp4")
    for path in (tmp_path / run / each for run in ("run", "other", "replay") for each in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (tmp_path / "run/snapshots/link.jpg").symlink_to(tmp_path / "run/private.jpg")
    (tmp_path / "replay/summary.json").write_text(json.dumps({"replay_of": replay_of}))
    assert (resolve_media_file(tmp_path / "replay", name) is not None) == is_allowed
