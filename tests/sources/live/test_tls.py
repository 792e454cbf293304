"""rtsps:// and https:// cameras, with certificates from a generated CA."""

from traceback import format_exception

import pytest

from camera_mocks import MockCamera, create_certificate
from eventcone_stages.sources.live.connection import StreamError, decode_stream
from eventcone_stages.sources.live.options import StreamOptions
from live_servers import PASSWORD, USER, RtspServer

pytestmark = pytest.mark.filterwarnings("error:The demuxer did not use")


@pytest.fixture(scope="module")
def certificates(require_programs, tmp_path_factory):
    require_programs("openssl")
    directory = tmp_path_factory.mktemp("certificates")
    ca = create_certificate(directory, "ca")
    return {
        "ca": ca,
        "valid": create_certificate(directory, "valid", "IP:127.0.0.1", ca),
        "other_host": create_certificate(directory, "other", "DNS:other.test", ca),
        "self_signed": create_certificate(directory, "self", "DNS:camera.test"),
    }


@pytest.fixture(autouse=True)
def trust_generated_ca(certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates["ca"]))


def create_options(camera, scheme="https", **ffmpeg):
    return StreamOptions(input=f"{scheme}://{USER}:{PASSWORD}@127.0.0.1:{camera.port}/main", ffmpeg=ffmpeg)


def test_rtsps_trusts_ssl_cert_file(certificates, require_programs, pattern_videos, defer_close, tmp_path):
    require_programs("mediamtx")
    server = defer_close(RtspServer(tmp_path, certificates["valid"]))
    defer_close(server.publish(pattern_videos["libx264"], "cam"))
    server.wait_for_publisher("cam")
    options = StreamOptions(input=f"rtsps://{USER}:{PASSWORD}@127.0.0.1:{server.tls_port}/cam")
    assert next(defer_close(decode_stream(options))).size == (320, 240)


def test_https_trusts_the_system_ca_file(certificates, defer_close, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setattr("eventcone_stages.sources.live.tls.SYSTEM_CA_FILE", certificates["ca"])
    camera = defer_close(MockCamera(f"{USER}:{PASSWORD}", certificates["valid"]))
    assert next(defer_close(decode_stream(create_options(camera)))).size == (160, 120)


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
@pytest.mark.parametrize(("name", "cause"), [("other_host", "IP address mismatch"), ("self_signed", "self-signed")])
def test_invalid_certificate_is_named_and_gets_no_request(certificates, defer_close, scheme, name, cause):
    camera = defer_close(MockCamera(f"{USER}:{PASSWORD}", certificates[name]))
    with pytest.raises(StreamError, match=f"certificate was rejected: {cause}") as raised:
        next(decode_stream(create_options(camera, scheme)))
    assert raised.value.permanent and not camera.targets
    assert USER not in "".join(format_exception(raised.value.with_traceback(None)))


def test_self_signed_certificate_can_be_pinned(certificates, defer_close):
    camera = defer_close(MockCamera(f"{USER}:{PASSWORD}", certificates["self_signed"]))
    options = create_options(camera, ca_file=str(certificates["self_signed"]), verifyhost="camera.test")
    assert next(defer_close(decode_stream(options))).size == (160, 120)


def test_missing_ca_file_is_named(certificates, defer_close, tmp_path):
    camera = defer_close(MockCamera(certificate=certificates["valid"]))
    with pytest.raises(StreamError, match=r"absent\.pem .* cannot be loaded: No such file"):
        next(decode_stream(create_options(camera, ca_file=str(tmp_path / "absent.pem"))))
