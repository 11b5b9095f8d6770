"""Real receivers of notices, on loopback."""

import email
import email.policy
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller


class MailServer:
    """An SMTP server. It turns away the addresses in `refused`."""

    def __init__(self):
        self.mails, self.refused, self.refusals = [], set(), []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._controller = Controller(self, hostname="127.0.0.1", port=port, server_hostname="localhost")
        self.url = f"mailto://127.0.0.1:{port}?from=pool@example.org"

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def to(self, address):
        return [mail for mail in self.mails if address in mail.recipients]

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address in self.refused:
            self.refusals.append(address)
            return "450 not now"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.recipients = envelope.rcpt_tos
        self.mails.append(mail)
        return "250 OK"


class WebServer:
    """An HTTP server that keeps the JSON posted to each path. It leaves what is posted to /dead unanswered."""

    def __init__(self):
        self.posts, self._closing = [], threading.Event()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                outer.posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
                if self.path == "/dead":
                    outer._closing.wait()
                    return
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *_):
        self.stop_stalling()
        self._server.shutdown()
        self._server.server_close()

    def stop_stalling(self):
        self._closing.set()

    def at(self, path):
        return [body for posted_to, body in self.posts if posted_to == path]
