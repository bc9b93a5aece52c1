"""The text of Events. The gateway drops their times, and may show each more than once."""

from akash_ext import Diagnosis, Exit, format_amount
from akash_ext_pod_status.diagnosis import is_containers_own
from akash_ext_pod_status.services import Failure, Service, WaitingPod
from akash_ext_pod_status.wording import is_dated, times, when


def lease_at_risk(service: Service) -> str:
    return f"The provider may close the lease {service.lease_timeout}, if the service stays down."


def crash_loop(service: Service) -> str:
    return f"It is in a crash loop. {lease_at_risk(service)}"


def unsteady(service: Service) -> str:
    """Of one that has stopped often lately. Its cause may be gone, as after a reboot."""
    if not (since := service.running_since):
        return crash_loop(service)
    risk = f"If it keeps stopping, the provider may close the lease {service.lease_timeout}."
    return f"It has been running again since {when(since)}. {risk}"


def outcome(exit: Exit) -> str:
    reason = exit.reason or "no reason given"
    return reason if exit.exit_code is None else f"exit code {exit.exit_code} ({reason})"


def exit_note(service: Service, failure: Failure, looping: bool) -> str:
    exit = failure.exit
    return sentences(
        f"{exit.service} stopped: {exit_facts(exit)}.",
        crash_loop(service) if looping else "",
        explanation(failure.diagnosis),
    )


def restart_note(exit: Exit) -> str:
    assert exit.restarted_at
    restarted = f"was restarted at {when(exit.restarted_at)}"
    return f"{exit.service} {restarted} in pod {exit.pod}; restart count {exit.restart_count}."


def exit_facts(exit: Exit) -> str:
    facts = [
        outcome(exit),
        f"pod {exit.pod}",
        f"started {when(exit.started_at)}" if exit.started_at else "",
        f"finished {when(exit.finished_at)}" if exit.finished_at else f"at {when(exit.at)}",
        _what_followed(exit),
        f"memory limit {format_amount('memory', exit.limits.memory)}" if exit.limits.memory else "",
    ]
    return "; ".join(filter(None, facts))


def _what_followed(exit: Exit) -> str:
    if not is_containers_own(exit):
        # The new pod counts from 0, which would read as if nothing had happened.
        earlier = f"restart count {exit.restart_count}; " if exit.restart_count else ""
        return f"{earlier}a new pod takes its place"
    if exit.restarted_at:
        return f"restarted {when(exit.restarted_at)}; restart count {exit.restart_count}"
    return f"restart count {exit.restart_count} before this exit"


def tally(service: str, count: int, latest: Exit) -> str:
    if not is_dated(latest.at):
        return f"{service} has stopped {times(count)}"
    last = "at" if count == 1 else "most recently at"
    return f"{service} has stopped {times(count)}, {last} {when(latest.at)}"


def cannot_start(service: str, waiting: WaitingPod) -> str:
    pod = waiting.pod
    created = f", created {when(pod.created_at)}" if pod.created_at else ""
    return f"{service} cannot start (pod {pod.name}{created})."


def explanation(said: Diagnosis) -> str:
    return f"{said.cause} Side: {said.side}. Next step: {said.next_step}"


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))
