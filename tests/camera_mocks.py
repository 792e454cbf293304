"""Mock cameras on loopback for tests of logins and TLS, and the certificates that they serve."""

import base64
import ssl
import subprocess
import time
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread

import cv2
import numpy as np

JPEG = cv2.imencode(".jpg", np.full((120, 160, 3), 90, np.uint8))[1].tobytes()


def create_certificate(directory, name, alt_names=None, issuer=None):
    """Write `name`.pem and `name`.key, signed by the certificate `issuer` or else self-signed."""
    path = directory / f"{name}.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
    command += ["-days", "2", "-subj", f"/CN={name}", "-out", path, "-keyout", path.with_suffix(".key")]
    if alt_names:
        command += ["-addext", f"subjectAltName={alt_names}", "-addext", "basicConstraints=CA:FALSE"]
    if issuer:
        command += ["-CA", issuer, "-CAkey", issuer.with_suffix(".key")]
    subprocess.run(command, check=True, capture_output=True)
    return path


class MockCamera(ThreadingTCPServer):
    """Serves MJPEG over HTTP to `login` ("user:password"). Over RTSP it only refuses logins or redirects.

    `logins` has the Basic credentials of each request that had any, and `targets` every request's target.
    """

    daemon_threads = True

    def __init__(self, login=None, certificate=None, redirect_url=None, refusal_status=401):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.login, self.redirect_url, self.refusal_status = login, redirect_url, refusal_status
        self.port, self.logins, self.targets, self.is_closed = self.server_address[1], [], [], False
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.is_closed = True
        self.shutdown()
        self.server_close()


class _RequestHandler(StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while (request_line := self.rfile.readline().decode().split()) and self.handle_request(*request_line):
                pass

    def handle_request(self, method, target, protocol):
        """Return whether the connection stays open."""
        camera, headers, login = self.server, {}, None
        while line := self.rfile.readline().decode().strip():
            name, _, value = line.partition(": ")
            headers[name] = value
        camera.targets.append(target)
        if "Authorization" in headers:
            camera.logins.append(login := base64.b64decode(headers["Authorization"].split()[1]).decode())

        def send_response(status, header):
            sequence = headers.get("CSeq", 0)
            self.wfile.write(f"{protocol} {status} Status\r\nCSeq: {sequence}\r\n{header}\r\n\r\n".encode())

        if camera.login and login != camera.login:
            status = camera.refusal_status if login else 401
            send_response(status, 'WWW-Authenticate: Basic realm="camera"\r\nContent-Length: 0')
        elif method == "OPTIONS":
            send_response(200, "Public: DESCRIBE")
        elif camera.redirect_url:
            send_response(302, f"Location: {camera.redirect_url}\r\nContent-Length: 0")
        else:
            send_response(200, "Content-Type: multipart/x-mixed-replace; boundary=frame")
            while not camera.is_closed:
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(JPEG)}\r\n\r\n"
                self.wfile.write(head.encode() + JPEG + b"\r\n")
                time.sleep(0.02)
        return not camera.is_closed
