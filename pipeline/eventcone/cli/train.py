"""`eventcone train`."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from eventcone_stages.errors import UsageError

if TYPE_CHECKING:
    from eventcone_stages.detection.ism.classic.voter import Settings
    from eventcone_stages.detection.ism.training import LearnedSettings


def train(
    labels: Annotated[
        list[Path],
        typer.Argument(
            help="COCO .json files, YOLO sets, directories with images/ and masks/, or the --out of runs.", show_default=False
        ),
    ],
    out: Annotated[Path, typer.Option(help="The model file to write.")] = Path("model.ism"),
    kind: Annotated[
        Literal["classic", "learned"],
        typer.Option(case_sensitive=False, help="classic needs few examples and no torch; learned is more accurate."),
    ] = "classic",
    classes: Annotated[str, typer.Option(help="The classes to learn, with commas; by default all.")] = "",
    held_out: Annotated[float, typer.Option(min=0, max=0.9, help="The fraction of images for validation.")] = 0.15,
    start: Annotated[str, typer.Option(help="learned: built-in, commercial, imagenet, or a model file.")] = "built-in",
    steps: Annotated[int, typer.Option(min=1, help="learned: steps of --batch-size crops.")] = 1000,
    batch_size: Annotated[int, typer.Option(min=2, max=1024, help="learned: crops in a step.")] = 16,
    share: Annotated[
        list[float] | None, typer.Option(min=1e-6, help="learned: a dataset's sampling weight; once for each.")
    ] = None,
    setting: Annotated[
        list[str] | None, typer.Option("--set", metavar="SETTING=VALUE", help="classic: see docs/training.md.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the model if it exists.")] = False,
) -> None:
    """Train a detector on your own labelled images or tracked video. Repeat the command to resume after an interruption."""
    from rich.console import Console
    from rich.progress import track

    from eventcone.cli.run_labels import export_run_labels
    from eventcone.runs.results import SUMMARY_FILE
    from eventcone_stages.detection.ism.labels import read_labels
    from eventcone_stages.detection.ism.training import choose_classes, train_model

    if out.is_dir() or not out.parent.is_dir():
        raise UsageError(f"{out}: --out must name a file in an existing directory")
    if out.exists() and not overwrite:
        raise UsageError(f"{out} exists; choose another --out, or add --overwrite")
    if share and len(share) != len(labels):
        raise UsageError(f"give --share once for each of the {len(labels)} datasets, or not at all")
    training_options = (
        _make_learned_options(start, steps, batch_size) if kind == "learned" else _parse_classic_settings(setting or [])
    )
    requested = [name.strip().lower() for name in classes.split(",") if name.strip()]
    labels = [export_run_labels(path, out) if (path / SUMMARY_FILE).is_file() else path for path in labels]
    datasets = [read_labels(path, requested[0] if len(requested) == 1 else None) for path in labels]
    class_names, console = choose_classes(datasets, requested), Console(stderr=True)
    print(f"Learning {', '.join(class_names)} from {sum(map(len, datasets))} images")
    weights = share or [float(len(samples)) for samples in datasets]
    results = train_model(
        datasets,
        weights,
        class_names,
        training_options,
        held_out,
        out,
        lambda items, phase: track(items, phase, console=console),
    )
    for name, result in results.items():
        print(f"{name}: AP50 {100 * result.average_precision:.1f} on {result.object_count} held-out objects")
    print(f"Wrote {out}. Use it with: eventcone run VIDEO --set detections.model={out}")


def _make_learned_options(start: str, steps: int, batch_size: int) -> LearnedSettings:
    from eventcone_stages.detection.ism.model_file import resolve_model_path
    from eventcone_stages.detection.ism.training import LearnedSettings

    if not all(find_spec(name) for name in ("torch", "onnx", "safetensors")):
        raise UsageError('--kind learned needs PyTorch: install eventcone with its "train" extra')
    return LearnedSettings(None if start.lower() == "imagenet" else resolve_model_path(start), steps, batch_size)


def _parse_classic_settings(settings: list[str]) -> Settings:
    from eventcone_stages.detection.ism.classic.voter import Settings
    from eventcone_stages.parsing import parse_yaml

    return parse_yaml("\n".join(pair.replace("=", ": ", 1) for pair in settings) or "{}", Settings, "--set")
