"""Keeps what is needed to understand a failed run, since the guest's disk is thrown away."""

import json
import shutil

from tests.node.build import cache

FOLDER = cache.FOLDER / "logs"
_FROM_THE_GUEST = {
    "kubelet.log": "journalctl --no-pager -o short-iso -u kubelet | tail -c 8000000",
    "containerd.log": "journalctl --no-pager -o short-iso -u containerd | tail -c 8000000",
    "kernel.log": "journalctl --no-pager -o short-iso _TRANSPORT=kernel | tail -c 8000000",
    "controller.log": "tail -v -c 2000000 /var/log/pods/akash-ext_*/controller/*.log",
    "agent.log": "tail -v -c 2000000 /var/log/pods/akash-ext_*/agent/*.log",
}


def clear():
    shutil.rmtree(FOLDER, ignore_errors=True)


def keep(cluster, name):
    """Write the logs into a folder of this name, and return its path."""
    folder = FOLDER / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "events.log").write_text("".join(map(_event_line, cluster.journal.events)))
    (folder / "pods.jsonl").write_text("".join(map(_pod_line, cluster.journal.pods)))
    for log in (cluster.node.guest.console, *cluster.control_plane.folder.glob("kube-*.log")):
        shutil.copy(log, folder)
    for file, script in _FROM_THE_GUEST.items():
        (folder / file).write_text(_from_the_guest(cluster.node.guest, script))
    return folder


def _from_the_guest(guest, script):
    try:
        return guest.run(script, timeout=60)
    except (AssertionError, OSError, RuntimeError) as error:
        return f"Could not be read: {error}\n"


def _event_line(change):
    event = change.item
    about = f"{event['regarding'].get('namespace', '')}/{event['regarding'].get('name', '')}"
    return f"{change.seen_at:%H:%M:%S} {about} {event.get('reason')}: {event.get('note')}\n"


def _pod_line(change):
    metadata = change.item["metadata"]
    identity = {key: metadata.get(key) for key in ("namespace", "name", "deletionTimestamp")}
    state = {"seen_at": f"{change.seen_at:%H:%M:%S}", **identity, "status": change.item["status"]}
    return json.dumps(state) + "\n"
