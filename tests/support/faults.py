"""Servers on loopback that hold up the API server's requests or its network."""

import base64
import json
import socket
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue

from tests.support.command import until


@contextmanager
def webhook(lab, judge, operations=("CREATE", "UPDATE")):
    """Calls `judge(request)` on each write in the lab's namespace. It may block, or return a reason to refuse."""
    active = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
            active.set()
            refusal = None if request.get("name") == "webhook-probe" else judge(request)
            response = {"uid": request["uid"], "allowed": not refusal, "status": {"message": refusal or ""}}
            body = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
            with suppress(OSError):
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body.encode())

        def log_message(self, *arguments):
            pass

    certificate = lab.plane.certificate
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    hook = {
        "name": "hook.test.dev",
        "clientConfig": {
            "url": f"https://127.0.0.1:{server.server_port}/",
            "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
        },
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": list(operations)}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 30,
    }
    kind = "ValidatingWebhookConfiguration"
    lab.create(
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": lab.namespace},
            "webhooks": [hook],
        }
    )

    def is_active():
        lab.config_map("webhook-probe")
        lab.delete("configmap", "webhook-probe")
        return active.is_set()

    try:
        until(is_active)
        yield
    finally:
        lab.delete(kind, lab.namespace)
        server.shutdown()
        server.server_close()


class Gate:
    """A judge that holds the matching requests until it is opened, and then refuses them if `refusal` is set."""

    def __init__(self, matches, refusal=None):
        self.reached, self.opened = threading.Event(), threading.Event()
        self._matches, self._refusal = matches, refusal

    def __call__(self, request):
        if self._matches(request) and not self.opened.is_set():
            self.reached.set()
            self.opened.wait(28)
            return self._refusal
        return None


class Relay:
    """Forwards TCP to a local port, `delay` seconds late in each direction."""

    def __init__(self, target_port, delay=0.0):
        self._target, self._delay = ("127.0.0.1", target_port), delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets, self._frozen, self._freeze_new = [], set(), False
        threading.Thread(target=self._accept, daemon=True).start()

    def freeze(self, also_new=False):
        """The connections stay open, and swallow what is sent."""
        self._frozen, self._freeze_new = set(self._sockets), also_new

    def thaw(self):
        self._freeze_new = False
        self.cut()

    def cut(self):
        sockets, self._sockets = self._sockets, []
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._target)
                self._sockets += [client, server]
                self._frozen |= {client, server} if self._freeze_new else set()
                for source, sink in ((client, server), (server, client)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    line = SimpleQueue()
                    threading.Thread(target=self._receive, args=(source, line), daemon=True).start()
                    threading.Thread(target=self._send, args=(line, sink), daemon=True).start()

    def _receive(self, source, line):
        with suppress(OSError):
            while chunk := source.recv(2**16):
                if source not in self._frozen:
                    line.put((time.monotonic() + self._delay, chunk))
        line.put(None)

    def _send(self, line, sink):
        with suppress(OSError):
            for due, chunk in iter(line.get, None):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(chunk)
            if sink not in self._frozen:
                sink.shutdown(socket.SHUT_WR)
