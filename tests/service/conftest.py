import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def add_fake_stages_to_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    monkeypatch.syspath_prepend(Path(__file__).parent)
