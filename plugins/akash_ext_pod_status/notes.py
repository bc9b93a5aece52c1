"""The text of Events. The gateway drops their times, and may show each more than once."""

from datetime import datetime

from akash_ext import (
    Diagnosis,
    Exit,
    counted,
    format_amount,
    format_duration,
    format_time,
    sentences,
)
from akash_ext_pod_status.exit_causes import is_containers_own
from akash_ext_pod_status.services import Failure, Service, WaitingPod


def is_dated(time: datetime) -> bool:
    """Whether the time is real. Saved text may not say when a container ended."""
    return time.year > 1970


def explanation(diagnosis: Diagnosis) -> str:
    """How every note about a failure begins."""
    return f"{diagnosis.cause} Next step: {diagnosis.next_step} Side: {diagnosis.side}."


def exit_note(service: Service, failure: Failure, looping: bool) -> str:
    exit = failure.exit
    when = "before" if exit.is_inferred else "at"
    at = f" {when} {format_time(exit.at)}" if is_dated(exit.at) else ""
    if exit.rejected_pods:
        what = f"Pod {exit.pod} of {exit.service} was rejected{at}, and never ran."
    else:
        subject = f"The container {exit.container}" if exit.sidecar else exit.service
        what = f"{subject} stopped{at}: {exit_facts(exit)}; pod {exit.pod}."
    return sentences(explanation(failure.diagnosis), what, crash_loop(service) if looping else "")


def restart_note(exit: Exit) -> str:
    assert exit.restarted_at
    subject = f"The container {exit.container}" if exit.sidecar else exit.service
    restarted = f"was restarted at {format_time(exit.restarted_at)}"
    return f"{subject} {restarted} in pod {exit.pod}; restart count {exit.restart_count}."


def exit_facts(exit: Exit) -> str:
    memory = exit.limits.memory
    facts = [
        outcome(exit),
        _restart_count(exit),
        _ran_for(exit),
        f"restarted {format_time(exit.restarted_at)}" if exit.restarted_at else "",
        "" if is_containers_own(exit) else "a new pod takes its place",
        f"memory limit {format_amount('memory', memory)}" if memory else "",
    ]
    return "; ".join(filter(None, facts))


def outcome(exit: Exit) -> str:
    reason = exit.reason or "no reason given"
    return reason if exit.exit_code is None else f"exit code {exit.exit_code} ({reason})"


def _restart_count(exit: Exit) -> str:
    if not is_containers_own(exit):
        # The new pod counts from 0, which would read as if nothing had happened.
        return f"restart count {exit.restart_count}" if exit.restart_count else ""
    return f"restart count {exit.restart_count}{'' if exit.restarted_at else ' before this exit'}"


def _ran_for(exit: Exit) -> str:
    if exit.ran_for is None:
        return ""
    # The runtime dates a container that a reboot ended by when the node came back.
    bound = "at most " if exit.reason == "Unknown" else ""
    return f"ran for {bound}{format_duration(exit.ran_for)}"


def tally(service: Service) -> str:
    """How often the service has stopped or been rejected. The latest failure comes last."""
    stops = _stops(service)
    if not (rejection := service.rejection):
        return stops
    count = rejection.rejected_pods
    pods = counted(count, "pod")
    rejected = f"{service.name} has had {pods} rejected{_latest_at(count, rejection)}"
    in_order = (stops, rejected) if service.failures[-1].exit is rejection else (rejected, stops)
    return ". ".join(filter(None, in_order))


def _stops(service: Service) -> str:
    if not service.exit_count:
        return ""
    exits = [failure.exit for failure in service.stops]
    sidecars = [exit.sidecar for exit in exits]
    subject = service.name
    if any(sidecars):
        subject = (
            f"The sidecar in {subject}'s pod" if all(sidecars) else f"A container of {subject}"
        )
    at = _latest_at(service.exit_count, exits[-1]) if exits else ""
    times = "once" if service.exit_count == 1 else f"{service.exit_count} times"
    return f"{subject} has stopped {times}{at}"


def _latest_at(count: int, latest: Exit) -> str:
    if not is_dated(latest.at):
        return ""
    return f", {'at' if count == 1 else 'most recently at'} {format_time(latest.at)}"


def lease_at_risk(service: Service) -> str:
    return f"The provider may close the lease {service.lease_timeout}, if the service stays down."


def crash_loop(service: Service) -> str:
    return f"It is in a crash loop. {lease_at_risk(service)}"


def instability_note(service: Service) -> str:
    """For a service that has stopped often lately. The cause may be gone, as after a reboot."""
    if not (since := service.running_since):
        return crash_loop(service)
    risk = f"If it keeps stopping, the provider may close the lease {service.lease_timeout}."
    return f"It has been running again since {format_time(since)}. {risk}"


def cannot_start(service: str, waiting: WaitingPod) -> str:
    pod = waiting.pod
    created = f", created {format_time(pod.created_at)}" if pod.created_at else ""
    return f"{service} cannot start (pod {pod.name}{created})."
