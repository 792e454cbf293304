import re
from itertools import pairwise
from urllib.parse import quote, unquote, urlsplit

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone.service.environment import expand_environment, redact_secrets
from eventcone_stages.parsing import ErrorCollector, Node, SourceLocation
from eventcone_stages.parsing.url import CAMERA_SCHEMES, Url
from eventcone_stages.sources.live.clock import LiveClock

PASSWORDS = st.text("@#%/:?&= 41aé", min_size=1, max_size=12)


@given(PASSWORDS, st.booleans())
def test_password_round_trips_and_is_redacted(password, encoded):
    text = f"rtsp://me:{quote(password, safe='') if encoded else password}@cam:554/a?pwd=x"
    if not encoded and re.search(r"^\d+[/?]|@[^/?#@]+[/?]|\?.*=", password):
        with pytest.raises(ValueError, match="ambiguous"):
            Url.parse(text, CAMERA_SCHEMES)
        return
    url = Url.parse(text, CAMERA_SCHEMES)
    urls = [urlsplit(spelling) for spelling in url.spellings()]
    assert password in [unquote(parts.password) for parts in urls]
    assert {(parts.hostname, parts.port, parts.path, parts.query) for parts in urls} == {("cam", 554, "/a", "pwd=x")}
    assert (str(url), repr(url)) == ("rtsp://cam:554", "Url(scheme='rtsp', host='cam:554')")
    assert redact_secrets(f"<{password}>", url.secrets()) == "<***>"


def test_environment_password_is_literal(monkeypatch):
    monkeypatch.setenv("WORD", "a%41")
    node = expand_environment(Node("http://me:${WORD}@host/${WORD}", SourceLocation("here")), ErrorCollector())
    url = Url.parse(node.value, CAMERA_SCHEMES)
    assert (url.logins[0], url.rest) == (("me", "a%41"), "/a%41")


@pytest.mark.parametrize("text", ["ftp://me:s3cret@cam", "rtsp://me:s3cret", "rtsp://me:s3cret@", "rtsp://me:s3cret/x"])
def test_invalid_url_is_rejected_without_echoing_password(text):
    with pytest.raises(ValueError, match="address") as raised:
        Url.parse(text, CAMERA_SCHEMES)
    assert "s3cret" not in str(raised.value)


def test_at_sign_in_path_never_changes_host():
    assert Url.parse("https://hooks.example/a@b/c", ["https"], strict=True).host == "hooks.example"
    for text, strict in [("https://hooks.example:8443/a@b", False), ("https://me:word@hooks.example/a@b", True)]:
        with pytest.raises(ValueError, match="ambiguous"):
            Url.parse(text, ["https"], strict)


@given(st.lists(st.tuples(st.none() | st.floats(-1e6, 1e6), st.floats(0, 1)), min_size=2))
def test_clock_is_monotonic_and_near_arrival_for_any_timestamps(frames):
    clock, arrivals_s = LiveClock(), np.cumsum([wait_s for _, wait_s in frames])
    times_s = [
        clock.map_timestamp(timestamp_s, arrival_s) for (timestamp_s, _), arrival_s in zip(frames, arrivals_s, strict=True)
    ]
    assert all(earlier <= later for earlier, later in pairwise(times_s))
    assert max(times_s - arrivals_s) < 5.2


@pytest.mark.parametrize("rate", [0.9998, 1.0002])
def test_clock_filters_jitter_and_bounds_drift(rate):
    clock, truth_s = LiveClock(), np.arange(20_000.0)
    arrivals_s = truth_s + np.random.default_rng(0).uniform(0, 0.08, len(truth_s))
    times_s = np.array(
        [clock.map_timestamp(*pair) for pair in zip((rate * truth_s).tolist(), arrivals_s.tolist(), strict=True)]
    )
    assert np.abs(np.diff(times_s) - 1).max() < 0.003
    assert np.abs(times_s - truth_s).max() < 0.1
    assert clock.backlog_s < 0.1
