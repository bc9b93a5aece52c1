"""A TLS-terminating proxy in front of the API server, to make it misbehave for one client.

    proxy = rig.start_proxy()
    product = rig.start_product(kubeconfig=proxy.kubeconfig())

    rule = proxy.refuse(429, "POST", "/events", times=2, retry_after=1)      # 403, 409, 410 ...
    rule = proxy.hold("DELETE", "/pods/")      # the API server does not see it until rule.release()
    rule.wait(); rule.hits; rule.release()     # release() also ends a refusal
    rule.discard()                             # ends a hold, and the held requests are lost
    proxy.stall_watches()                      # open watches stay open but fall silent
    proxy.expire_watches()                     # open watches end with a 410 event
    proxy.drop_connections()

A rule matches a method (None for any) and a regular expression searched in the path and query.
The API server will not proxy to a Service on loopback, so this proxy answers
`.../services/<name>/proxy/...` itself, from the stand-ins.
"""

import contextlib
import http
import http.client
import json
import re
import threading

from .waiting import TIMEOUT, eventually
from .web import Server, interrupt

_SERVICE_PROXY = re.compile(
    r"/api/v1/namespaces/[^/]+/services/(?:https?:)?([^:/]+)[^/]*/proxy(.*)"
)


class Rule:
    def __init__(self, method, pattern, times, status=None, retry_after=None):
        self.hits = 0
        self.status, self.retry_after = status, retry_after
        self.released = threading.Event()
        self.discarded = False
        self._method, self._pattern, self._times = method, pattern, times

    def claims(self, exchange):
        spent = self.released.is_set() or self.hits == self._times
        matches = self._method in (None, exchange.command) and re.search(
            self._pattern, exchange.path
        )
        if spent or not matches:
            return False
        self.hits += 1
        return True

    def wait(self, hits=1, timeout=TIMEOUT):
        eventually(lambda: self.hits >= hits, timeout)

    def release(self):
        self.released.set()

    def discard(self):
        self.discarded = True
        self.release()


class _OpenWatch:
    def __init__(self, path, upstream):
        self.path, self.upstream = path, upstream
        self.is_stalled = self.is_expired = False


class Proxy:
    def __init__(self, control_plane, find_service=lambda name: None):
        self.requests = []
        self._plane, self._find_service = control_plane, find_service
        self._rules, self._watches, self._upstreams = [], set(), set()
        self._lock = threading.Lock()
        self._server = Server(self._serve, control_plane.key_pair)
        self.url = self._server.url

    def kubeconfig(self, **options):
        return self._plane.kubeconfig(server=self.url, **options)

    def refuse(self, status, method=None, pattern="", *, times=None, retry_after=None):
        return self._add(Rule(method, pattern, times, status, retry_after))

    def hold(self, method=None, pattern="", *, times=None):
        return self._add(Rule(method, pattern, times))

    def open_watches(self, pattern=""):
        return [watch for watch in list(self._watches) if re.search(pattern, watch.path)]

    def stall_watches(self, pattern=""):
        for watch in self.open_watches(pattern):
            watch.is_stalled = True

    def expire_watches(self, pattern=""):
        for watch in self.open_watches(pattern):
            watch.is_expired = True
            interrupt(watch.upstream)

    def drop_connections(self):
        self._server.drop_connections()

    def close(self):
        self._server.close()
        for rule in self._rules:
            rule.discard()
        for upstream in list(self._upstreams):
            interrupt(upstream)

    def _add(self, rule):
        self._rules.append(rule)
        return rule

    def _serve(self, exchange):
        with self._lock:
            self.requests.append((exchange.command, exchange.path))
            rule = next((rule for rule in self._rules if rule.claims(exchange)), None)
        if rule and rule.status:
            headers = {} if rule.retry_after is None else {"Retry-After": rule.retry_after}
            return exchange.reply(_failure(rule.status), rule.status, headers=headers)
        if rule and rule.released.wait() and rule.discarded:
            return exchange.hang_up()
        service = _SERVICE_PROXY.fullmatch(exchange.route)
        if service and (endpoint := self._find_service(service[1])):
            exchange.route = service[2]
            return endpoint.serve(exchange)
        try:
            return self._forward(exchange)
        except http.client.HTTPException:
            return exchange.hang_up()

    def _forward(self, exchange):
        with (
            contextlib.closing(self._plane.api.connect()) as connection,
            contextlib.ExitStack() as stack,
        ):
            headers = {k: v for k, v in exchange.headers.items() if k.lower() != "accept-encoding"}
            connection.request(exchange.command, exchange.path, exchange.body or None, headers)
            upstream = connection.sock
            self._upstreams.add(upstream)
            stack.callback(self._upstreams.discard, upstream)
            response = stack.enter_context(connection.getresponse())
            content_type = response.getheader("Content-Type", "application/json")
            if response.status == 200 and exchange.query.get("watch", "").lower() in ("true", "1"):
                watch = _OpenWatch(exchange.path, upstream)
                self._watches.add(watch)
                stack.callback(self._watches.discard, watch)
                exchange.stream(self._events(response, watch), content_type=content_type)
            elif response.chunked:
                exchange.stream(iter(response.read1, b""), response.status, content_type)
            else:
                exchange.reply(response.read(), response.status, content_type)

    def _events(self, response, watch):
        with contextlib.suppress(OSError, http.client.HTTPException):
            for line in response:
                if line.endswith(b"\n") and not watch.is_stalled:
                    yield line
        if watch.is_expired:
            yield json.dumps({"type": "ERROR", "object": _failure(410)}).encode() + b"\n"
        elif watch.is_stalled:
            self._server.closed.wait()  # not even the server's own time-out gets through


def _failure(status):
    reason = "Expired" if status == 410 else http.HTTPStatus(status).phrase.replace(" ", "")
    failure = {"status": "Failure", "code": status, "reason": reason, "message": "refused by proxy"}
    return {"apiVersion": "v1", "kind": "Status", "metadata": {}, **failure}
