"""Publishing Events, which the provider's gateway forwards to the tenant."""

import re
from datetime import datetime
from typing import Any

from akash_ext.clock import micro_time
from akash_ext.contract.requests import Outcome, PublishEvent
from akash_ext.kube.api import EVENTS, ApiError, tolerate
from akash_ext.kube.client import Kube
from akash_ext.labels import FIELD_MANAGER, PREFIX, ROLE, SERVICE
from akash_ext.text import clip, printable
from akash_ext.tracking.schedule import digest

MAX_NOTE_BYTES = 1024
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)


def event_body(
    name: str, regarding: dict[str, str], reason: str, note: str, warning: bool, now: datetime
) -> dict[str, Any]:
    return {
        "metadata": {"name": name, "labels": {ROLE: "event"}},
        "eventTime": micro_time(now),
        "type": "Warning" if warning else "Normal",
        "reason": clip(printable(reason), 128),
        "action": "Report",
        "reportingController": PREFIX + "controller",
        "reportingInstance": FIELD_MANAGER,
        "regarding": {"apiVersion": "v1", **regarding},
        "note": clip(printable(note), MAX_NOTE_BYTES),
    }


def publish_event(
    kube: Kube, plugin: str, namespace: str, event: PublishEvent, now: datetime
) -> Outcome:
    # The name follows from the key, so that after a crash Kubernetes itself refuses a repeat.
    name = f"akash-ext.{digest([plugin, event.key])}"
    regarding = {"kind": "Pod", "namespace": namespace, "name": event.pod}
    body = event_body(name, regarding, event.reason, event.note, event.warning, now)
    # A value that no label can have would get the Event refused, on every retry.
    if _LABEL_VALUE.fullmatch(event.service):
        body["metadata"]["labels"][SERVICE] = event.service
    if event.keep_current:
        # A note cannot be changed.
        with tolerate(404):
            kube.delete(EVENTS.path(namespace, name))
    try:
        kube.create(EVENTS.path(namespace), body)
    except ApiError as error:
        if error.status == 404 or (error.status == 403 and "being terminated" in str(error)):
            return "no-effect"
        if error.status != 409 or "already exists" not in str(error):
            raise
    return "worked"
