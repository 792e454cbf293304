import shutil
import sys

import pytest

from docs.inputs import write_inputs

pytest.register_assert_rewrite("docs.command_checks")


@pytest.fixture(scope="session")
def input_directory(tmp_path_factory):

    write_inputs(directory := tmp_path_factory.mktemp("inputs"))
    return directory


@pytest.fixture
def working_directory(input_directory, tmp_path, monkeypatch):
    """The current directory, with a copy of every input."""
    monkeypatch.chdir(directory := shutil.copytree(input_directory, tmp_path / "examples"))
    monkeypatch.setattr(sys, "path", list(sys.path))  # Loading `module:Class` adds the configuration's directory.
    monkeypatch.delenv("EVENTCONE_TOKEN", raising=False)
    return directory
