"""The commands of each shell block run in order, in a directory that holds the inputs that they name."""

import json
import re
import shlex
import shutil
from contextlib import closing
from pathlib import Path

import cv2
import pytest
import yaml

from docs.command_checks import COMMAND_CHECKS
from docs.examples import assert_only_loopback, select_examples
from docs.exemptions import EXEMPT_COMMANDS, is_exempt
from docs.inputs import add_gate_rules
from live_servers import WebServer
from release.cli_helpers import run_cli, start_cli
from release.observations import read_events


def select_commands(example):
    commands = [command for command in example.split_commands() if not is_exempt(command, EXEMPT_COMMANDS)]
    return [command for command in commands if not is_run_by_earlier_example(command, example)]


def is_run_by_earlier_example(command, example):
    """Serving the initial site file and running the card take seconds, and no later command reads their results."""
    if not re.match(r"eventcone (serve site\.yaml$|run /media/card)", command):
        return False
    return example != next(other for other in select_examples("sh") if command in other.split_commands())


SHELL_EXAMPLES = [example for example in select_examples("sh") if select_commands(example)]


def prepare_files(commands):
    """Create what the block takes from earlier steps, and remove the inputs that it creates itself."""
    script = "\n".join(commands)
    if re.search(r"init \w+ gate\.yaml", script):
        Path("gate.yaml").unlink()
    if "serve site.yaml" in script and "eventcone init" not in script:
        run_cli("init", "site")
    if "view eventcone-out" in script:
        shutil.copytree("OUT", "eventcone-out")


def run_view(arguments):
    with start_cli(*arguments, "--port", 0) as view:
        assert b"<!doctype html>" in view.fetch("/").lower()
        assert json.loads(view.fetch("/api/total"))["total"] == len(read_events(arguments[1])) > 0


def run_serve(arguments):
    site_path = Path(arguments[1])
    site = yaml.safe_load(site_path.read_text())
    site["web"]["port"] = 0
    site_path.write_text(yaml.safe_dump(site))
    assert_only_loopback(site_path.read_text())
    with start_cli(*arguments) as service:
        service.wait_until(lambda: json.loads(service.fetch("/api/health"))["ok"])
        service.wait_until(lambda: json.loads(service.fetch("/api/total"))["total"])
    assert "appeared" in {event["type"] for event in read_events(site["out"])}


def run_live_stream(arguments):
    """Replace the camera's scheme and host with those of an MJPEG server on loopback."""
    jpeg = cv2.imencode(".jpg", cv2.imread("street.jpg"))[1].tobytes()
    with closing(WebServer([jpeg])) as camera, pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PASSWORD", "secret")
        url = re.sub(r"rtsp://(.*@)?[^/]+", rf"http://\g<1>127.0.0.1:{camera.server_port}", arguments[1])
        assert_only_loopback(shlex.join(arguments := ["run", url, *arguments[2:]]))
        with start_cli(*arguments) as process:
            process.wait_until(lambda: any(path.stat().st_size for path in Path().glob("eventcone-out*/tracks.jsonl")))


def run_on_cluster(arguments):
    """Replace the scheduler's address with that of a cluster on loopback."""
    distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
    options = {"host": "127.0.0.1", "protocol": "tcp", "processes": False, "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        arguments[arguments.index("--cluster") + 1] = cluster.scheduler_address
        assert_only_loopback(shlex.join(arguments))
        return run_cli(*arguments)


def run_curl(arguments):
    [url] = arguments
    with start_cli("view", "OUT", "--port", 0) as view:
        events = json.loads(view.fetch(url.removeprefix("http://127.0.0.1:8377")))["events"]
    assert [(event["type"], event["class"]) for event in events] == [("crossed", "car")]


def run_command(command):
    """Run one command, with absolute paths moved under the current directory, and return its standard output."""
    program, *arguments = (re.sub(r"^/", "", word) for word in shlex.split(command))
    match program, *arguments:
        case "curl", *_:
            return run_curl(arguments)
        case "eventcone", "run", source, *_ if source.startswith("rtsp://"):
            return run_live_stream(arguments)
        case "eventcone", "run", *_ if "--cluster" in arguments:
            return run_on_cluster(arguments)
    assert program == "eventcone", f"run this command here, or list it in exemptions.py: {command}"
    assert_only_loopback(command)
    match arguments:
        case "view", *_:
            return run_view(arguments)
        case "serve", *_:
            return run_serve(arguments)
        case "check", site_file, *_ if "--probe" in arguments:
            assert_only_loopback(yaml.safe_dump(yaml.safe_load(Path(site_file).read_text())))
        case "init", "surveillance", config_file:
            output = run_cli(*arguments)
            add_gate_rules(Path(config_file))
            return output
    return run_cli(*arguments)


@pytest.mark.parametrize("example", SHELL_EXAMPLES, ids=str)
def test_shell_example(example, working_directory):
    commands = select_commands(example)
    prepare_files(commands)
    for command in commands:
        output = run_command(command)
        for pattern, check in COMMAND_CHECKS.items():
            if re.search(pattern, command):
                check(output)


def test_every_check_applies_to_a_command():
    commands = [command for example in SHELL_EXAMPLES for command in select_commands(example)]
    assert [pattern for pattern in COMMAND_CHECKS if not any(re.search(pattern, item) for item in commands)] == []
