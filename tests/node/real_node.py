"""The guest as a node of the cluster: its kubelet's settings, and the stand-ins for its GPUs."""

import json
import shutil
import uuid
from pathlib import Path

from tests.node import network
from tests.node.build import disk, images
from tests.node.guest import Guest
from tests.node.waiting import until
from tests.rig import objects

NAME = "node1"
MODEL = "a100"
CARDS = {f"GPU-{uuid.UUID(int=number)}": f"0000:{number:02x}:00" for number in (0x41, 0x42)}
# On a tmpfs, so that a reboot fixes the card.
_PLUGIN_STATE = "/run/stand-in-gpu"
# In a folder that the chart mounts into the agent anyway.
SYSFS = "/var/lib/kubelet/device-plugins/stand-in-sysfs"

_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"x509": {"clientCAFile": "/mnt/api-server.crt"}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "systemd",
    "clusterDNS": [network.HOST],
    "clusterDomain": "cluster.local",
    # With no threshold for memory, the kernel and not the kubelet deals with a node that has none.
    "evictionHard": {"nodefs.available": "1%"},
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "runtimeRequestTimeout": "10m",
}
_CNI = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "isDefaultGateway": True,
            "ipam": {"type": "host-local", "subnet": network.PODS, "dataDir": "/run/cni-addresses"},
        }
    ],
}
_NETWORK_SCRIPT = f"""set -e
ip link set eth0 up
ip address replace {network.GUEST}/24 dev eth0
ip route replace default via {network.HOST}
install -D /mnt/pods.conflist /etc/cni/net.d/pods.conflist
"""


class RealNode:
    def __init__(self, control_plane, folder):
        self._api = control_plane.api
        shared = folder / "shared"
        _write_shared_files(control_plane, shared)
        self.guest = Guest(folder, disk.kernel(), disk.disk(), shared, tap=network.TAP)

    def close(self):
        self.guest.close()

    def prepare(self):
        """Import the product's image, start the device plugin, and wait until the cards count."""
        self.guest.import_images(images.product().name)
        for manifest in _device_plugin():
            self._api.create(manifest)
        self.wait_for_gpus(self.guest.boot_id())

    def read(self):
        return self._api.get("nodes", NAME)

    def is_cordoned(self):
        return self.read()["spec"].get("unschedulable", False)

    def wait_for_gpus(self, boot_id):
        def boot_and_gpus():
            status = self.read()["status"]
            return status["nodeInfo"]["bootID"], status["allocatable"]["nvidia.com/gpu"]

        until(boot_and_gpus, equals=(boot_id, str(len(CARDS))))

    def card_of(self, pod):
        """The UUID of the card that the kubelet gave to this pod."""
        checkpoint = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
        entries = json.loads(self.guest.run(f"cat {checkpoint}"))["Data"]["PodDeviceEntries"]
        (entry,) = (each for each in entries if each["PodUID"] == pod["metadata"]["uid"])
        ((card,),) = entry["DeviceIDs"].values()
        return card

    def fail_gpu_queries(self):
        """Until the next reboot, the kubelet rejects every new GPU pod."""
        self.guest.run(f"touch {_PLUGIN_STATE}/lost")

    def log_xid_79(self, card):
        address = CARDS[card]
        for line in (
            f"NVRM: GPU at PCI:{address}: {card}",
            f"NVRM: Xid (PCI:{address}): 79, pid=0, name=swapper, GPU has fallen off the bus.",
        ):
            self.guest.run(f"echo '{line}' > /sys/module/xid/parameters/line")

    def fit_cards(self, cards):
        """Have every boot from now on find these cards, and no others, on the stand-in PCI bus."""
        lines = [f"R! {SYSFS}"]
        for card in cards:
            files = {"vendor": "0x10de", "class": "0x030200", "config": "answers"}
            lines += (
                f"f+ {_on_the_bus(card)}/{name} - - - - {text}" for name, text in files.items()
            )
        quoted = " ".join(f"'{line}'" for line in lines)
        self.guest.run(f"printf '%s\\n' {quoted} > /etc/tmpfiles.d/cards.conf && sync")

    def put_cards_on_the_bus(self):
        """What a boot does with the cards that are fitted."""
        self.guest.run("systemd-tmpfiles --create cards.conf")

    def advertise(self, cards):
        """Restart the device plugin with these cards."""
        _, daemon_set = _device_plugin(cards)
        self._api.patch(daemon_set, {"spec": {"template": daemon_set["spec"]["template"]}})
        until(
            lambda: self.read()["status"]["allocatable"]["nvidia.com/gpu"], equals=str(len(cards))
        )

    def lose_card(self, card):
        """Until the next boot its config space reads as all ones, and no GPU pod is admitted."""
        self.fail_gpu_queries()
        self.guest.run(f"printf '\\377\\377\\377\\377' > {_on_the_bus(card)}/config")
        self.log_xid_79(card)

    def fill_disk(self, pod, megabytes):
        """Write into the pod's emptyDir. The pod that replaces it starts with an empty one."""
        volumes = f"/var/lib/kubelet/pods/{pod['metadata']['uid']}/volumes/kubernetes.io~empty-dir"
        self.guest.run(f"cd {volumes}/* && fallocate --length {megabytes}M large")

    def send_sigkill(self, pod):
        """Kill the pod's container from the node, as an administrator might."""
        container = pod["status"]["containerStatuses"][0]["containerID"].split("//")[1]
        self.guest.run(f"ctr --timeout 0 --namespace k8s.io tasks kill -s SIGKILL {container}")


def _write_shared_files(control_plane, folder):
    folder.mkdir()
    shutil.copy(images.product(), folder)
    shutil.copy(control_plane.key_pair.certificate, folder / "api-server.crt")
    token, server = control_plane.node_token(NAME), f"https://{network.API_SERVER}"
    kubeconfig = json.loads(control_plane.kubeconfig(token=token, server=server).read_text())
    kubeconfig["clusters"][0]["cluster"]["certificate-authority"] = "/mnt/api-server.crt"
    documents = {"kubeconfig": kubeconfig, "kubelet.json": _KUBELET, "pods.conflist": _CNI}
    for name, document in documents.items():
        Path(folder, name).write_text(json.dumps(document))
    Path(folder, "network.sh").write_text(_NETWORK_SCRIPT)


def _on_the_bus(card):
    return f"{SYSFS}/bus/pci/devices/{CARDS[card]}.0"


def _device_plugin(cards=CARDS):
    namespace, daemon_set = objects.device_plugin()
    spec = daemon_set["spec"]["template"]["spec"]
    folders = {"sockets": "/var/lib/kubelet/device-plugins", "state": _PLUGIN_STATE}
    spec["priorityClassName"] = "system-node-critical"
    spec["volumes"] = [
        {"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}
        for name, path in folders.items()
    ]
    spec["containers"][0] |= {
        "image": images.DEVICE_PLUGIN,
        "env": [{"name": "CARDS", "value": ",".join(cards)}],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in folders.items()],
    }
    return namespace, daemon_set
