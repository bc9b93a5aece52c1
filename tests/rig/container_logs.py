"""The kubelet's `/containerLogs`, which the real API server calls to serve a pod's log."""

import collections
import datetime
import threading

from .web import Server


class ContainerLogs:
    """One log a pod. Supports follow, timestamps, sinceTime, sinceSeconds, tailLines."""

    def __init__(self, key_pair):
        self._logs = collections.defaultdict(list)
        self._changed = threading.Condition()
        self._endings = collections.Counter()
        self._server = Server(self._serve, key_pair)
        self.port = self._server.port

    def write(self, namespace, pod, line):
        with self._changed:
            self._logs[namespace, pod].append((datetime.datetime.now(datetime.UTC), line))
            self._changed.notify_all()

    def lines(self, namespace, pod):
        return [line for _, line in self._logs[namespace, pod]]

    def end_streams(self, pod=None):
        """End the followed logs of a pod, or of all, as an exit, a rotation or a time-out does."""
        with self._changed:
            self._endings[pod] += 1
            self._changed.notify_all()

    def close(self):
        self.end_streams()
        self._server.close()

    def _serve(self, exchange):
        match exchange.route.split("/"):
            case ["", "containerLogs", namespace, pod, _]:
                log, query = self._logs[namespace, pod], exchange.query
                # Before the headers go out, so that no line written after them is missed.
                start = max(len(log) - int(query.get("tailLines", len(log))), 0)
                chunks = self._read(log, start, query, pod, self._generation(pod))
                exchange.stream(chunks, content_type="text/plain")
            case _:
                exchange.reply(b"not found", 404, "text/plain")

    def _generation(self, pod):
        return self._endings[None] + self._endings[pod]

    def _read(self, log, position, query, pod, generation):
        since = _since(query)
        while generation == self._generation(pod):
            fresh = log[position:]
            position += len(fresh)
            if text := "".join(_line(at, line, query) for at, line in fresh if at >= since):
                yield text.encode()
            if query.get("follow") != "true":
                return
            with self._changed:
                while len(log) == position and generation == self._generation(pod):
                    self._changed.wait()


def _since(query):
    if "sinceSeconds" in query:
        age = datetime.timedelta(seconds=int(query["sinceSeconds"]))
        return datetime.datetime.now(datetime.UTC) - age
    return datetime.datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00:00Z"))


def _line(at, line, query):
    stamp = f"{at:%Y-%m-%dT%H:%M:%S.%f}000Z " if query.get("timestamps") == "true" else ""
    return f"{stamp}{line}\n"
