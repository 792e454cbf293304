"""`eventcone check` accepts each YAML block. Without `--probe` it connects to nothing."""

import re
from pathlib import Path

import pytest
import yaml

from docs.examples import find_example, select_examples
from release.cli_helpers import run_cli

SITE_KEYS = {"cameras", "alerts", "web", "retention", "defaults"}


def merge_into_preset(fragment):
    """Return the surveillance preset with the fragment's stages. Merging nodes keeps each scalar as it was typed."""
    run_cli("init", "surveillance", "preset.yaml")
    root = yaml.compose(Path("preset.yaml").read_text())
    [stages] = (value for key, value in root.value if key.value == "stages")
    entries = {key.value: (key, value) for key, value in [*stages.value, *yaml.compose(fragment).value]}
    stages.value = list(entries.values())
    return yaml.serialize(root)


@pytest.mark.parametrize("example", select_examples("yaml"), ids=str)
def test_yaml_example(example, working_directory, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", example.text):
        monkeypatch.setenv(name, "http://127.0.0.1/alerts" if name.endswith("URL") else "0123456789abcdef")
    for model_name in re.findall(r"model: ([\w.-]+)", example.text):
        Path(model_name).touch()
    Path("closest.py").write_text(find_example("python", r"class Closest\("))

    document, text, arguments = yaml.load(example.text, yaml.BaseLoader), example.text, ["example.yaml"]
    if document.keys() & SITE_KEYS:
        text += "" if "cameras" in document else "cameras: {gate: gate.mp4}\n"
    elif all(isinstance(entry, dict) and "use" in entry for entry in document.values()):
        text = merge_into_preset(text)
    elif "stages" not in document:
        arguments = ["surveillance", "--camera", "example.yaml"]
    Path("example.yaml").write_text(text, "utf-8")
    assert "example.yaml" in run_cli("check", *arguments)
