"""Released camera files describe the same cameras as they did in the release."""

import pytest

from release.expectations import assert_contains, load_expected
from release.observations import CAMERA_FILES, FIXTURE_DIRECTORY, observe_camera_file


@pytest.mark.parametrize("relative_path", CAMERA_FILES)
def test_camera_file_loads_with_its_values_sigmas_and_origins(relative_path, tmp_path):
    actual = observe_camera_file(FIXTURE_DIRECTORY / relative_path, tmp_path)
    assert_contains(actual, load_expected("cameras")[relative_path])
