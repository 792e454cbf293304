"""`python -m eventcone_stages.synthetic DIRECTORY` regenerates the rendered sample."""

from pathlib import Path

import typer

from eventcone_stages.synthetic.files import write_truth, write_video
from eventcone_stages.synthetic.samples import make_town_drive


def main(directory: Path) -> None:
    """Write drive.mp4 with its camera file, exact poses and tracks."""
    scene = make_town_drive()
    directory.mkdir(parents=True, exist_ok=True)
    write_truth(scene, directory / "drive", write_video(scene, directory / "drive.mp4", crf=24, preset="medium"))


if __name__ == "__main__":
    typer.run(main)
