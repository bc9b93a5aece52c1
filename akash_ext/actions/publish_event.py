"""Publishing Events, which the provider's gateway forwards to the tenant."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from akash_ext.actions.job import Job, Refusal, Target, digest
from akash_ext.api.findings import Outcome, PublishEvent
from akash_ext.clock import micro_time
from akash_ext.config import Config
from akash_ext.hooks.tracker import Progress
from akash_ext.kube.api import EVENTS, ApiError, tolerate
from akash_ext.kube.permissions import Permission
from akash_ext.labels import FIELD_MANAGER, PREFIX, ROLE, SERVICE
from akash_ext.text import clip, printable

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

MAX_NOTE_BYTES = 1024
# Kubernetes drops an Event after an hour.
_RENEW = timedelta(minutes=45)
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)


class PublishEventJob(Job[PublishEvent]):
    disruptive = False
    pooled = True
    waits_for_maintenance = False

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        return (Permission(verb, EVENTS) for verb in ("create", "delete"))

    @property
    def summary(self) -> str:
        event = self.request
        return f"publish the Event {event.reason} for {event.service} in {self.namespace}"

    @property
    def request_key(self) -> str:
        return f"{self.action}:{self.request.key}"

    @property
    def key(self) -> str:
        return f"{self.request_key}|{self.namespace}"

    @property
    def lane(self) -> str:
        """Each lease has its own lane, so that one lease's Events delay no other's."""
        return f"{self.action}|{self.namespace}"

    def due_again(self, progress: Progress) -> datetime | None:
        if not self.request.keep_current:
            return None
        stale = progress.digest != digest(self.request)
        return progress.at + (min(self.request.min_interval, _RENEW) if stale else _RENEW)

    def refusal(self) -> Refusal | None:
        if self.context.world.leases.is_live(self.namespace):
            return None
        return Refusal(f"{self.namespace} is not a live lease", quiet=True)

    def perform(self, target: Target) -> Outcome:
        now = self.context.world.clock()
        return publish_event(target.kube, self.plugin, self.namespace, self.request, now)

    def simulate(self) -> Outcome:
        return "worked"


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
    kube: "Kube", plugin: str, namespace: str, event: PublishEvent, now: datetime
) -> Outcome:
    # The name follows from the key, so that after a crash Kubernetes itself refuses a repeat.
    name = f"akash-ext.{digest([plugin, event.key])}"
    regarding = {"kind": "Pod", "namespace": namespace, "name": event.pod}
    body = event_body(name, regarding, event.reason, event.note, event.warning, now)
    # With an invalid label value the API server would refuse the Event on every retry.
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
