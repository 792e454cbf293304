import os

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["live_fixtures"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# pytest's `filterwarnings` covers only this process; the child processes of cards and sites inherit this.
os.environ["PYTHONWARNINGS"] = "error::DeprecationWarning"


def fail_if_skipped_in_ci(report):
    """CI installs every extra, browser and server, so a skip there means that a test silently did not run."""
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"no test may be skipped in CI: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))
