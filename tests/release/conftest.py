import shutil

import pytest

from release.observations import FIXTURE_DIRECTORY

pytest.register_assert_rewrite("release.expectations")


@pytest.fixture
def copy_fixture(tmp_path):
    """Return a function that copies a fixture directory, since even reading a log can write beside it."""
    return lambda relative_path: shutil.copytree(FIXTURE_DIRECTORY / relative_path, tmp_path / relative_path)
