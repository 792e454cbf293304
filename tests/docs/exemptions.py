"""The examples that no test runs, as regular expressions with the reason."""

import re

EXEMPT_COMMANDS = {
    r"(python3 -m venv|(\S+/)?(pip|uv)) ": "installs software; .ci/run runs the README's installation and the wheel",
    r"python benchmarks/": "a benchmark needs data sets that are not in the repository, and runs for minutes",
    r"python -m training\.": "trains a network on data sets that are not in the repository",
    r"eventcone train .*--kind learned": "trains for 1,000 steps; tests/release runs the command for one step",
    r"dask (scheduler|worker) ": "Dask's own command, on other machines; the tests start a loopback cluster instead",
}
EXEMPT_BLOCKS = {
    r"\[Unit\]": "a systemd unit needs root and a running systemd",
    r"\[project\.entry-points": "needs a package to be installed; the built-in stages are registered the same way",
}


def is_exempt(text, exemptions):
    return any(re.match(pattern, text) for pattern in exemptions)
