"""TLS for FFmpeg: which certificate authorities it trusts, and why it rejected a certificate."""

import os
import socket
import ssl
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from eventcone_stages.parsing.url import Url

TLS_PORTS = {"https": 443, "rtsps": 322}
SYSTEM_CA_FILE = Path("/etc/ssl/certs/ca-certificates.crt")
"""The bundle of Debian, Ubuntu, Alpine and Arch. Neither PyAV's GnuTLS nor a Python installed by uv looks for it."""
HANDSHAKE_TIMEOUT_S = 4.0


def get_tls_options() -> dict[str, str]:
    """FFmpeg options that verify the certificate chain and the host name before any request is sent."""
    system_ca_file = SYSTEM_CA_FILE if SYSTEM_CA_FILE.exists() else ssl.get_default_verify_paths().cafile
    ca_file = os.environ.get("SSL_CERT_FILE") or system_ca_file
    return {"tls_verify": "1"} | ({"ca_file": str(ca_file)} if ca_file else {})


def find_certificate_error(url: Url, ffmpeg_options: Mapping[str, str]) -> str | None:
    """Repeat a failed handshake to learn its cause, since FFmpeg reports every TLS failure as EIO.

    Returns None if the cause is not the certificate. No credentials are sent.
    """
    if url.scheme not in TLS_PORTS or ffmpeg_options["tls_verify"].lower() in ("0", "false"):
        return None
    ca_file = ffmpeg_options.get("cafile") or ffmpeg_options.get("ca_file")
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        return f"the CA file {ca_file} (ffmpeg.ca_file or SSL_CERT_FILE) cannot be loaded: {error.strerror}"
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # GnuTLS does not make these checks.
    authority = urlsplit(f"//{url.host}")
    address = authority.hostname, authority.port or TLS_PORTS[url.scheme]
    try:
        with socket.create_connection(address, HANDSHAKE_TIMEOUT_S) as connection:
            context.wrap_socket(connection, server_hostname=ffmpeg_options.get("verifyhost") or address[0]).close()
    except ssl.SSLCertVerificationError as error:
        return (
            f"its TLS certificate was rejected: {error.verify_message.rstrip('.')}; set ffmpeg.ca_file to the "
            "certificate or its issuer's, and ffmpeg.verifyhost to the name in it if that is not the host"
        )
    except OSError:
        pass
    return None
