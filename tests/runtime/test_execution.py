import threading
from collections import Counter, deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventcone.runtime import Config, Execution, StageError, build_graph, threaded
from eventcone_stages.contract import Run
from eventcone_stages.errors import UsageError
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.parsing import ErrorCollector, Node, SourceLocation

FAKE_STAGES_MODULE = "runtime.fake_stages"
with_both_runners = pytest.mark.parametrize("serial", [True, False])


def make_execution(stages, serial, max_in_flight=3):
    entries = {name: entry | {"use": f"{FAKE_STAGES_MODULE}:{entry['use']}"} for name, entry in stages.items()}
    config = Config(
        Node.from_value({"stages": entries, "max_in_flight": max_in_flight}, SourceLocation("test")), ErrorCollector()
    )
    return Execution(build_graph(config), Run(), serial)


def run_graph(*arguments):
    with make_execution(*arguments) as execution:
        ticks = list(execution)
        assert execution.get_summary()["frames"] == len(ticks) - 1
    return ticks


def list_stage_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("eventcone-")]


@st.composite
def generate_graphs(draw):
    """Any graph in which only delayed edges point backwards, with its stages in any order."""
    names = [f"s{index}" for index in range(draw(st.integers(2, 7)))]
    stages = {"s0": {"use": "CounterSource", "count": draw(st.integers(0, 20)), "jitter": draw(st.integers(0, 9))}}
    if draw(st.booleans()):
        feedback_edge = {"from": draw(st.sampled_from(names)), "delay": draw(st.integers(1, 4))}
        stages["s0"] |= {"use": "FeedbackSource", "in": {"a": feedback_edge}}
    for index, name in enumerate(names[1:], 1):
        edges = {}
        for port in draw(st.sets(st.sampled_from("abc"))):
            origin = draw(st.integers(0, len(names) - 1))
            edges[port] = {"from": names[origin], "delay": draw(st.integers(int(origin >= index), 4))}
        options = {"blind_every": st.integers(0, 3), "holds_back": st.booleans(), "jitter": st.integers(0, 9)}
        stages[name] = {"use": "HashStage", "in": edges} | draw(st.fixed_dictionaries(options))
    return {name: stages[name] for name in draw(st.permutations(names))}


@settings(max_examples=120)
@given(generate_graphs(), st.integers(1, 6))
def test_threaded_outputs_equal_serial_outputs(stages, max_in_flight):
    assert run_graph(stages, False, max_in_flight) == run_graph(stages, True)
    assert not list_stage_threads()


@settings(max_examples=150)
@given(generate_graphs(), st.integers(1, 6), st.booleans(), st.data())
def test_hook_exception_ends_run_and_closes_every_stage(stages, max_in_flight, serial, data):
    def add_tracing(journal):
        return {name: entry | {"journal": journal, "label": name} for name, entry in stages.items()}

    run_graph(add_tracing(calls := deque()), True)
    (failing_name, hook), count = data.draw(st.sampled_from(sorted(Counter(calls).items())))
    stages[failing_name] |= {"fail_in": hook, "fail_at": data.draw(st.integers(0, count - 1))}
    with pytest.raises(StageError, match=f'stage "{failing_name}" failed .*injected in {hook}') as exc_info:
        run_graph(add_tracing(journal := deque()), serial, max_in_flight)
    assert isinstance(exc_info.value.__cause__, ZeroDivisionError)
    opened_names = [name for name, hook in journal if hook == "open"]
    assert list(journal)[-len(opened_names) :] == [(name, "close") for name in reversed(opened_names)]
    assert not list_stage_threads()


@with_both_runners
def test_delayed_edge_delivers_output_of_earlier_tick(serial):
    stages = {"n": {"use": "CounterSource", "count": 6}, "sum": {"use": "SumStage", "in": ["n", {"from": "sum", "delay": 2}]}}
    assert [tick["sum"] for tick in run_graph(stages, serial, 1)] == [0, 1, 2, 4, 6, 9, None]


@with_both_runners
def test_source_receives_feedback_of_earlier_tick(serial):
    stages = {"n": {"use": "FeedbackSource", "count": 4, "in": {"a": {"from": "n", "delay": 1}}}}
    assert [tick["n"] for tick in run_graph(stages, serial)] == [0, 1, 2 + 1, 3 + 31 + 3, None]


@settings(max_examples=40)
@given(st.lists(st.sampled_from([0.02, 0.04, 0.1, 0.5]), max_size=25), st.integers(1, 3), st.booleans(), st.integers(1, 6))
def test_timed_edge_delivers_newest_value_that_is_old_enough(steps_s, delay, serial, max_in_flight):
    times_s, edge = np.cumsum(steps_s).tolist(), {"from": "frame", "delay": delay, "delay_s": 0.15}
    stages = {
        "frame": {"use": "FrameSource", "times_s": times_s},
        "index": {"use": "EarlierIndexStage", "in": {"frame": "frame", "earlier": edge}},
    }
    newest = [
        max((earlier for earlier in range(index - delay + 1) if time_s - times_s[earlier] >= 0.15), default=None)
        for index, time_s in enumerate(times_s)
    ]
    expected = [None if value in newest[:index] else value for index, value in enumerate(newest)]
    assert [tick["index"] for tick in run_graph(stages, serial, max_in_flight)] == [*expected, None]


def test_delay_in_seconds_needs_delay_in_ticks():
    stages = {"n": {"use": "CounterSource"}, "sum": {"use": "SumStage", "in": {"value": {"from": "n", "delay_s": 1}}}}
    with pytest.raises(UsageError, match="delay_s needs a delay of at least 1"):
        make_execution(stages, True)


def test_undelayed_input_of_source_is_rejected():
    with pytest.raises(UsageError, match="a source's input needs a delay"):
        make_execution({"n": {"use": "FeedbackSource", "in": {"a": "hash"}}, "hash": {"use": "HashStage"}}, True)


@with_both_runners
def test_closing_tick_flushes_buffered_values(serial):
    stages = {
        "n": {"use": "CounterSource"},
        "pairs": {"use": "PairStage", "in": "n"},
        "len": {"use": "LengthStage", "in": "pairs"},
    }
    ticks = run_graph(stages, serial)
    assert [tick["pairs"] for tick in ticks] == [None, [0, 1], None, [2, 3], None, [4]]
    assert [tick["len"] for tick in ticks] == [None, 2, None, 2, None, 1]


@with_both_runners
def test_first_error_is_raised_with_frame_index(serial):
    stages = {
        "n": {"use": "CounterSource", "fail_in": "close"},
        "mix": {"use": "HashStage", "in": "n", "fail_in": "process", "fail_at": 3},
    }
    with pytest.raises(StageError, match='stage "mix" failed on frame 3') as exc_info:
        run_graph(stages, serial)
    assert "injected in close" in exc_info.value.__notes__[0]


@given(st.integers(1, 5))
def test_source_reads_at_most_max_in_flight_ahead(max_in_flight):
    journal = deque()
    with make_execution({"n": {"use": "CounterSource", "count": 12, "journal": journal}}, False, max_in_flight) as execution:
        for index, _ in enumerate(execution):
            threading.Event().wait(0.001)
            assert journal.copy().count(("", "read")) <= index + max_in_flight


@with_both_runners
def test_stop_completes_in_flight_ticks(serial):
    received = []
    with make_execution(
        {"n": {"use": "CounterSource", "count": 10**9}, "pairs": {"use": "PairStage", "in": "n"}}, serial
    ) as execution:
        for tick in execution:
            received += tick["pairs"] or []
            if tick["n"] == 4:
                execution.stop()
    assert received == list(range(execution.frame_count))
    assert 5 <= execution.frame_count <= 7


def test_blocked_source_does_not_block_stop(monkeypatch):
    monkeypatch.setattr(threaded, "HALT_TIMEOUT_S", 0.05)
    release_event, closed_event = threading.Event(), threading.Event()
    with make_execution({"n": {"use": "BlockingSource", "gate": release_event, "closed": closed_event}}, False) as execution:
        ticks = iter(execution)
        assert [next(ticks)["n"], next(ticks)["n"]] == [0, 1]
        execution.stop()
        assert list(ticks) == [{"n": None}]
    release_event.set()
    assert closed_event.wait(30)


def test_built_in_stages_with_the_same_summary_key_keep_both_values():
    text = """stages:
      frame: {use: blank_frames, fps: 10, frames: 2}
      pose: {use: fixed_pose, in: frame}
      ground: {use: fixed_ground, in: pose}
      detections: {use: "runtime.fake_stages:EmptyDetector", in: frame}
      objects: {use: lift_3d, in: [frame, detections, pose, ground]}
      prompt: {use: event_cone_tracker, in: objects, lag_s: 0}
      tracks: {use: event_cone_tracker, in: objects, lag_s: 2}
    """
    with Execution(build_graph(Config.from_text(text)), Run(camera=CameraFile(image_size=(64, 48))), serial=True) as execution:
        list(execution)
        summary = execution.get_summary()
    assert (summary["lag_s"], summary["prompt"], "tracks" in summary) == (2, {"lag_s": 0}, False)
