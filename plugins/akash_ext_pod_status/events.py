"""Chooses a service's Events: one for each of its first exits in an hour, and one summary."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import Struct, field
from msgspec.structs import replace

from akash_ext import Diagnosis, PublishEvent, format_time, sentences
from akash_ext_pod_status import notes
from akash_ext_pod_status.exit_causes import is_containers_own
from akash_ext_pod_status.services import Failure, Service

HOUR = timedelta(hours=1)
# How long an Event is requested. Kubernetes rejects a duplicate only for an hour.
REQUEST_FOR = timedelta(minutes=30)
# After this the summary takes over from a single Event, which is about to expire.
VISIBLE_FOR = timedelta(minutes=45)
RECOVERY_SHOWN_FOR = timedelta(minutes=10)
# An exit whose Event is still requested is compared with the hour before it.
KEEP_FOR = HOUR + REQUEST_FOR
# A tenant who follows the Events sees each new summary, so a storm renews it less often.
_CALM_INTERVAL, _STORM_INTERVAL = timedelta(seconds=5), timedelta(minutes=1)
_EXITS_IN_A_STORM = 10


class ExitEvent(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An exit that has an Event of its own.

    The note is kept, since the exit may leave the history before the Event is published.
    """

    exit: str
    seen_at: datetime
    pod: str
    reason: str
    note: str
    cause: str
    mentions_restart: bool = field(default=False, name="told_restart")
    mentions_loop: bool = field(default=False, name="told_loop")


class StuckPod(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A pod that an Event said cannot start. It is kept so that its recovery is reported too."""

    pod: str
    diagnosis: Diagnosis
    over_at: datetime | None = None


class Published(Struct, frozen=True, kw_only=True, omit_defaults=True):
    singles: tuple[ExitEvent, ...] = ()
    blockage: StuckPod | None = None
    summarised: bool = False
    """A summary was published beside the single Events, and must be kept up to date."""

    def wake_times(self) -> Iterator[datetime]:
        for single in self.singles:
            yield from (single.seen_at + wait for wait in (REQUEST_FOR, VISIBLE_FOR, KEEP_FOR))
        if self.blockage and self.blockage.over_at:
            yield self.blockage.over_at + RECOVERY_SHOWN_FOR


class EventPlan(Struct, frozen=True):
    """A service at one moment, with the record of its Events brought up to date."""

    service: Service
    published: Published
    now: datetime

    @classmethod
    def after(cls, before: Published, service: Service, quota: int, now: datetime) -> "EventPlan":
        singles = _singles(before.singles, service, quota, now)
        published = Published(singles=singles, blockage=_blockage(before.blockage, service, now))
        plan = cls(service, published, now)
        if singles and (before.summarised or plan._singles_fall_short()):
            return cls(service, replace(published, summarised=True), now)
        return plan

    def single_events(self) -> Iterator[PublishEvent]:
        exits = {failure.exit.id: failure.exit for failure in self.service.failures}
        for single in self.published.singles:
            if self.now >= single.seen_at + REQUEST_FOR:
                continue
            yield self._event(f"exit/{single.exit}", single.reason, single.note, single.pod)
            exit = exits.get(single.exit)
            if exit and exit.restarted_at and not single.mentions_restart:
                note = notes.restart_note(exit)
                event = self._event(f"restart/{exit.id}", "ContainerRestarted", note, exit.pod)
                yield replace(event, warning=False)

    def summary(self, troubled: bool) -> Iterator[PublishEvent]:
        failures, blockage = self.service.failures, self.published.blockage
        if not blockage and not (
            failures and (self.published.summarised or not self.published.singles)
        ):
            return
        pod = blockage.pod if blockage else failures[-1].exit.pod
        url = self.service.history_url
        note = sentences(self._summary(), f"History: {url}" if url else "")
        event = self._event(f"summary/{self.service.name}", "ServiceSummary", note, pod)
        recent = (each.exit for each in failures if self.now - each.exit.at < HOUR)
        storm = sum(exit.rejected_pods or 1 for exit in recent) > _EXITS_IN_A_STORM
        interval = _STORM_INTERVAL if storm else _CALM_INTERVAL
        yield replace(event, warning=troubled, keep_current=True, min_interval=interval)

    def _singles_fall_short(self) -> bool:
        if self.published.blockage or not all(map(self._is_shown_singly, self.service.failures)):
            return True
        return self.service.is_looping(self.now) and not self.published.singles[-1].mentions_loop

    def _is_shown_singly(self, failure: Failure) -> bool:
        return failure.exit.rejected_pods <= 1 and any(
            (single.exit, single.cause) == (failure.exit.id, failure.diagnosis.cause)
            and self.now < single.seen_at + VISIBLE_FOR
            for single in self.published.singles
        )

    def _summary(self) -> str:
        service = self.service
        if waiting := service.overdue(self.now):
            return sentences(
                notes.explanation(waiting.diagnosis),
                notes.cannot_start(service.name, waiting),
                notes.lease_at_risk(service),
                f"{notes.tally(service)}." if service.failures else "",
            )
        if not service.failures:
            return sentences(f"{service.name} is no longer kept from starting.", self._state())
        latest = service.failures[-1]
        is_published = latest.exit.rejected_pods or self._is_shown_singly(latest)
        facts = "" if is_published else f": {notes.exit_facts(latest.exit)}"
        past = f"{notes.tally(service)}{facts}."
        return sentences(notes.explanation(latest.diagnosis), past, self._state())

    def _state(self) -> str:
        service = self.service
        if service.is_being_rejected(self.now):
            return notes.lease_at_risk(service)
        if service.is_looping(self.now):
            return notes.instability_note(service)
        since = service.running_since
        return f"It has been running since {format_time(since)}." if since else ""

    def _event(self, key: str, reason: str, note: str, pod: str) -> PublishEvent:
        return PublishEvent(key=key, reason=reason, note=note, pod=pod, service=self.service.name)


def _singles(
    earlier: tuple[ExitEvent, ...], service: Service, quota: int, now: datetime
) -> tuple[ExitEvent, ...]:
    singles = [single for single in earlier if now < single.seen_at + KEEP_FOR]
    for failure in sorted(service.failures, key=lambda failure: failure.exit.seen_at or now):
        seen_at = failure.exit.seen_at or now
        if now >= seen_at + REQUEST_FOR or any(each.exit == failure.exit.id for each in singles):
            continue
        # Count from when the exit was seen, so that a skipped exit stays skipped.
        if sum(each.seen_at > seen_at - HOUR for each in singles) < quota:
            looping = failure is service.failures[-1] and service.is_looping(now)
            singles.append(_single(service, failure, seen_at, looping))
    return tuple(singles)


def _single(service: Service, failure: Failure, seen_at: datetime, looping: bool) -> ExitEvent:
    exit = failure.exit
    return ExitEvent(
        exit=exit.id,
        seen_at=seen_at,
        pod=exit.pod,
        reason="ContainerExited" if is_containers_own(exit) else "PodEnded",
        note=notes.exit_note(service, failure, looping),
        cause=failure.diagnosis.cause,
        mentions_restart=exit.restarted_at is not None,
        mentions_loop=looping,
    )


def _blockage(earlier: StuckPod | None, service: Service, now: datetime) -> StuckPod | None:
    if waiting := service.overdue(now):
        return StuckPod(pod=waiting.pod.name, diagnosis=waiting.diagnosis)
    if earlier is None or (earlier.over_at and now >= earlier.over_at + RECOVERY_SHOWN_FOR):
        return None
    return replace(earlier, over_at=earlier.over_at or now)
