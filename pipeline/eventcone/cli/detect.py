"""`eventcone detect`."""

from pathlib import Path
from typing import Annotated

import typer

from eventcone_stages.errors import UsageError


def detect(
    image: Annotated[Path, typer.Argument(help="An image file.", show_default=False)],
    model: Annotated[Path | None, typer.Option(help="A file from `eventcone train`, or `commercial`.")] = None,
    out: Annotated[Path | None, typer.Option(help="The image to write; by default ./NAME-detected.jpg.")] = None,
    min_score: Annotated[float, typer.Option(min=0, max=1, help="Lower-scoring detections are omitted.")] = 0.3,
    megapixels: Annotated[float | None, typer.Option(min=0.005, max=16, help="As the detector stage's option.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the image if it exists.")] = False,
) -> None:
    """Visualize the detector on an image: votes, masks, and selected and rejected hypotheses."""
    import cv2
    import numpy as np

    from eventcone_stages.detection.ism.explanation import draw_explanation, get_view_name
    from eventcone_stages.detection.ism.labels.sample import read_image
    from eventcone_stages.detection.ism.model_file import load_model, resolve_model_path
    from eventcone_stages.detection.ism.scanning import DEFAULT_MEGAPIXELS, scan_full_image
    from eventcone_stages.detection.ism.votes import expit

    out = out or Path(f"{image.stem}-detected.jpg")
    if out.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise UsageError(f"--out {out}: the image must be a .jpg or a .png")
    if out.exists() and not overwrite:
        raise UsageError(f"{out} exists; choose another --out, or add --overwrite")
    bgr, voter = read_image(image), load_model(resolve_model_path(model))
    scan = scan_full_image(voter, bgr, megapixels or DEFAULT_MEGAPIXELS)
    out.write_bytes(cv2.imencode(out.suffix, draw_explanation(voter, bgr, scan, min_score))[1].tobytes())
    kept = scan.hypotheses.take(scan.hypotheses.selected)
    scores = expit(kept.compute_log_odds(voter.search.score))
    for index in np.argsort(-scores)[: (scores >= min_score).sum()]:
        box = " ".join(f"{edge:5.0f}" for edge in kept.boxes[index])
        subclass = voter.subclasses[kept.subclasses[index].argmax()] if voter.subclasses else ""
        details = f"{get_view_name(kept.views_rad[index]):12}{subclass}".rstrip()
        print(f"{voter.classes[kept.classes[index]]:12}{scores[index]:.2f} {box}  {details}")
    print(f"{len(scan.votes)} votes, {len(scan.hypotheses)} hypotheses, {len(kept)} kept by MDL. Wrote {out}")
