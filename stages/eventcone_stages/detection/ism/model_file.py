"""The model file: a zip of NumPy arrays and JSON metadata. Nothing in it is unpickled or executed."""

import zipfile
from pathlib import Path

import numpy as np
import orjson
from pydantic import ValidationError

from eventcone_stages.core.files import write_atomically
from eventcone_stages.detection.ism.votes import FORMAT, Model, ModelMetadata
from eventcone_stages.errors import InputError

BUILT_IN_PATH = Path(__file__).with_name("models") / "road-users.ism"
SHIPPED_PATHS = {"built-in": BUILT_IN_PATH, "commercial": BUILT_IN_PATH.with_name("commercial.ism")}
MAX_UNPACKED_BYTES = 1 << 30


def resolve_model_path(model: Path | str | None) -> Path:
    """Return the file of `model`, which is a path, a name in `SHIPPED_PATHS`, or None for the built-in model."""
    return SHIPPED_PATHS.get(str(model).lower(), Path(model)) if model else BUILT_IN_PATH


def write_model(path: Path, metadata: ModelMetadata, arrays: dict[str, np.ndarray]) -> None:
    """Write `metadata` and `arrays` to `path` atomically."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        members = {"about": np.frombuffer(metadata.model_dump_json().encode(), np.uint8)} | arrays
        np.savez_compressed(file, allow_pickle=False, **members)


def read_model(path: Path) -> tuple[ModelMetadata, dict[str, np.ndarray]]:
    """Read the metadata and arrays of the model file at `path`."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path}: the unpacked model exceeds the limit of {MAX_UNPACKED_BYTES >> 20} MB")
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
        raw_metadata = orjson.loads(arrays.pop("about").tobytes())
        if raw_metadata["format"] > FORMAT:
            raise InputError(f"{path}: model format {raw_metadata['format']} needs a newer eventcone")
        return ModelMetadata.model_validate(raw_metadata), arrays
    except OSError as error:
        raise InputError(f"{path}: cannot read the model: {error.strerror}") from None
    except zipfile.BadZipFile, KeyError, TypeError, ValueError, ValidationError:
        raise InputError(f"{path}: not a model written by `eventcone train`, or the file is corrupt") from None


def load_model(path: Path = BUILT_IN_PATH, threads: int = 1) -> Model:
    """Load the model at `path`; its network uses `threads` threads."""
    return make_model(*read_model(path), threads)


def make_model(metadata: ModelMetadata, arrays: dict[str, np.ndarray], threads: int = 1) -> Model:
    """Build a model from `metadata` and `arrays`; its network uses `threads` threads."""
    if metadata.kind == "learned":
        from eventcone_stages.detection.ism.learned.voter import LearnedModel

        return LearnedModel(metadata, arrays, threads)
    from eventcone_stages.detection.ism.classic.voter import ClassicModel

    return ClassicModel(metadata, arrays)
