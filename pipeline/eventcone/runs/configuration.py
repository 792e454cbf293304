"""Finds the configuration that `--config` names, and applies `--set` to it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from eventcone.runtime import Config
from eventcone.runtime.config import find_key
from eventcone_stages.errors import UsageError
from eventcone_stages.parsing import Node, SourceLocation, format_suggestion, normalize_name, parse_document
from eventcone_stages.parsing.document import NULLS
from eventcone_stages.parsing.errors import quote_value


def list_presets() -> dict[str, Path]:
    """Return the preset files by name. A wheel has them inside the package; a checkout has them in `configs/`."""
    package_directory = Path(__file__).resolve().parents[1]
    directory = (
        package_directory / "presets" if (package_directory / "presets").is_dir() else package_directory.parents[1] / "configs"
    )
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def resolve_config_path(name: str | Path) -> Path:
    """Return the file for `name`, a preset or a path. A bare name is always the preset; `./dashcam` is a file."""
    preset_paths = list_presets()
    if isinstance(name, str) and normalize_name(name) in preset_paths:
        return preset_paths[normalize_name(name)]
    if not Path(name).is_file():
        hint = format_suggestion(Path(name).stem, preset_paths)
        raise UsageError(f"{name}: neither a configuration file nor a preset ({', '.join(preset_paths)}){hint}")
    return Path(name)


def is_site_file(name: str | Path) -> bool:
    """Whether the configuration `name` describes several cameras instead of one graph."""
    root = Config.from_file(resolve_config_path(name)).root.value
    keys = root if isinstance(root, dict) else {}
    return not find_key(keys, "stages") and any(find_key(keys, key) for key in ("cameras", "defaults", "alerts"))


def parse_settings(settings: Iterable[str] | None) -> dict[str, str]:
    """Parse the `--set` arguments `settings` into a mapping. For a repeated option, the last value is used."""
    pairs = [setting.partition("=") for setting in settings or ()]
    if invalid := [path for path, equals, _ in pairs if not equals]:
        raise UsageError(f"--set {quote_value(invalid[0])}: expected STAGE.OPTION=VALUE, such as tracks.lag_s=0.5")
    return {path.strip(): value.strip() for path, _, value in pairs}


def load_config(name: str | Path, settings: Mapping[str, Any] | None = None) -> Config:
    """Load the preset or file `name`, and apply `settings`."""
    config = Config.from_file(resolve_config_path(name))
    if not config.stages and is_site_file(name):
        raise UsageError(f"{name} describes a site; start it with: eventcone serve {name}")
    apply_settings(config, settings or {})
    return config


def apply_settings(config: Config, settings: Mapping[str, Any]) -> None:
    """Set each of `settings` in `config`.

    A string that starts with a bracket, a brace or a quote is parsed as YAML. Others are literal, so paths need no
    quotes.
    """
    for path, value in settings.items():
        location = SourceLocation(f"--set {path}")
        if isinstance(value, str) and (value in NULLS or value[0] in "[{'\""):
            value = _set_location(parse_document(value, location, config.errors), location)
        config.set_option(path, value, location)


def _set_location(node: Node, location: SourceLocation) -> Node:
    """Copy the tree `node` with `location` throughout, as line numbers do not apply to a command line."""
    if isinstance(node.value, dict):
        return Node({key: _set_location(item, location) for key, item in node.value.items()}, location)
    if isinstance(node.value, list):
        return Node([_set_location(item, location) for item in node.value], location)
    return Node(node.value, location)
