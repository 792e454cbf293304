"""A URL's credentials reach only its host, and appear in no message."""

import json
import re
from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventcone.service.environment import expand_environment, redact_secrets
from eventcone_stages.errors import redact_passwords
from eventcone_stages.parsing import ErrorCollector, Node, SourceLocation
from eventcone_stages.parsing.url import CAMERA_SCHEMES, Url

# Secrets consist of delimiters and of Q, Z and 7, which occur nowhere else in the URLs or in the error messages.
SECRET_CHARACTERS = re.compile("[QZ7]")
SECRETS = st.lists(st.sampled_from(["Q", "Z", "7", "Q.Z", *"@@#%//:?&=\\"]), min_size=1, max_size=8).map("".join)
HOSTS = st.sampled_from(["cam", "cam:554", "cam.example:8080", "192.0.2.1", "[::1]", "[::1]:554"])
PATH_TEMPLATES = st.sampled_from(
    ["", "/main", "/v?pwd={}", "?pwd={}", "/v?sig={}&size=2", "/user=me_password={}", "/v?user=me@example.com"]
)


@settings(max_examples=1500)
@given(st.none() | SECRETS, HOSTS, PATH_TEMPLATES, SECRETS, st.booleans(), st.booleans())
def test_password_reaches_only_the_intended_host(password, host, path_template, secret, is_encoded, strict):
    def encode(value):
        return quote(value, safe="") if is_encoded else value

    path = path_template.format(encode(secret))
    text = f"http://{f'me:{encode(password)}@' if password else ''}{host}{path}"
    assert not SECRET_CHARACTERS.search(redact_passwords(f"cannot open {text} now"))
    redacted_json = redact_passwords(json.dumps({text: text, "next": "a@b"}, indent=2))
    assert json.loads(redacted_json)["next"] == "a@b" and not SECRET_CHARACTERS.search(redacted_json)
    try:
        url = Url.parse(text, CAMERA_SCHEMES, strict)
    except ValueError as error:
        assert "ambiguous" in str(error) and not SECRET_CHARACTERS.search(str(error))
        assert "@" in path or re.search("[/?]", encode(password))
        return
    assert (str(url), url.rest) == (f"http://{host}", path)
    requests = [urlsplit(address) for address in url.spellings()]
    assert {request.netloc.rpartition("@")[2] for request in requests} == {host}
    assert password in [request.password and unquote(request.password) for request in requests]


@pytest.mark.parametrize(
    "password", ["p@ss", "pa/ss", "pa#ss", "100%", "pa?ss", "12#4", "p@ss#1/2", "a/b@c", "s3@c#r%e/t", "a b"]
)
def test_unambiguous_raw_password_is_accepted(password):
    text = f"rtsp://me@example.com:{password}@cam/main"
    url = Url.parse(text, CAMERA_SCHEMES)
    assert (url.host, url.logins, url.rest) == ("cam", (("me@example.com", password),), "/main")
    assert redact_passwords(text) in ("rtsp://***@cam/main", "rtsp://***")


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("rest", ["?pwd=p@ss123", "?to=me@example.com", "/v?time=12:30&to=me@example.com", "#a@b"])
def test_at_sign_after_the_host_is_not_userinfo(rest, strict):
    url = Url.parse(f"https://cam{rest}", CAMERA_SCHEMES, strict)
    assert (str(url), url.logins, url.rest) == ("https://cam", (), rest)


@pytest.mark.parametrize(
    "text",
    [
        "http://admin:secret@cam/v?user=me@example.com",
        "rtsp://admin:secret@cam:99999/v?user=me@example.com",
        "http://cam:80a/v?pwd=secret@ss123",
        "rtsp://admin:p@secret/1@cam/main",
    ],
)
def test_url_with_two_possible_hosts_is_rejected(text):
    with pytest.raises(ValueError, match=r"ambiguous.*%40"):
        Url.parse(text, CAMERA_SCHEMES)
    assert "secret" not in redact_passwords(text)


def test_parameters_are_never_part_of_the_host():
    with pytest.raises(ValueError, match="needs a host"):
        Url.parse("http://cam&pwd=secret", CAMERA_SCHEMES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://secret@host/hook", "https://***@host/hook"),
        ("rtsp://me:secret", "rtsp://***"),
        ('rtsp://me:se"cr et@cam/main failed', "rtsp://***@cam/main failed"),
        ("http://cam/v?key=secret and rtsp://a:b@cam", "http://cam/v?*** and rtsp://***@cam"),
        ("GET /api/events?token=secret&limit=1", "GET /api/events?token=***&limit=1"),
        ("rtsp://cam:554: write to me@example.com", "rtsp://cam:554: write to me@example.com"),
        ("open http://127.0.0.1:8377/ or rtsp:// URLs", "open http://127.0.0.1:8377/ or rtsp:// URLs"),
    ],
)
def test_redaction_keeps_the_rest_of_the_message(text, expected):
    assert redact_passwords(text) == expected


def test_query_password_is_redacted_outside_its_url():
    secrets = Url.parse("http://cam/v?user=me&pwd=p%40ss", CAMERA_SCHEMES).secrets()
    assert redact_secrets("sent p@ss as p%40ss", secrets) == "sent *** as ***"


def test_host_from_the_environment_is_not_encoded(monkeypatch):
    monkeypatch.setenv("CAMERA_HOST", "cam:8080")
    node = expand_environment(Node("http://${CAMERA_HOST}/v?user=me@example.com", SourceLocation("source")), ErrorCollector())
    assert node.value == "http://cam:8080/v?user=me@example.com"
