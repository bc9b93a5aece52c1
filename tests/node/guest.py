"""An emulated machine: qemu without KVM, and commands run in it through qemu's guest agent."""

import base64
import json
import secrets
import socket
import subprocess

from tests.rig import eventually, spawn
from tests.rig.processes import kill

BOOT_TIMEOUT, RESET_TIMEOUT = 600, 90
# One CPU without high-resolution timers is far faster under emulation than two with them.
_MACHINE = (
    "-machine q35,hpet=off -accel tcg,thread=single,tb-size=1024 -cpu Nehalem -smp 1 -m 2048 "
    "-nodefaults -display none"
)
_KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rootwait rw console=ttyS0 loglevel=4 highres=off mitigations=off "
    "init_on_alloc=0 audit=0 apparmor=0 nokaslr tsc=reliable net.ifnames=0"
)


def make_file_system(tree, path, size):
    subprocess.run(["mkfs.ext4", "-q", "-d", tree, path, size], check=True, capture_output=True)


class Guest:
    """Boots `disk`, with the files of `shared` under /mnt.

    With a `tap` device it has a network and starts its kubelet. Without one it has neither.
    """

    def __init__(self, folder, kernel, disk, shared, *, tap=None, keep_changes=False):
        self.console = folder / "console.log"
        self._socket = folder / "guest-agent.sock"
        self._monitor = folder / "monitor.sock"
        make_file_system(shared, folder / "shared.raw", "2G")
        snapshot = "off" if keep_changes else "on"
        options = [
            ("-kernel", kernel),
            ("-append", _KERNEL_OPTIONS + (" guest.kubelet" if tap else "")),
            ("-drive", f"id=root,if=none,file={disk},format=raw,cache=unsafe,snapshot={snapshot}"),
            ("-device", "nvme,drive=root,serial=root"),
            ("-drive", f"if=virtio,file={folder / 'shared.raw'},format=raw,readonly=on"),
            ("-serial", f"file:{self.console}"),
            ("-monitor", f"unix:{self._monitor},server=on,wait=off"),
            ("-chardev", f"socket,id=agent,path={self._socket},server=on,wait=off"),
            ("-device", "virtio-serial"),
            ("-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"),
            ("-device", "virtio-rng-pci"),
        ]
        if tap:
            options += [
                ("-netdev", f"tap,id=net,ifname={tap},script=no,downscript=no"),
                ("-device", "virtio-net-pci,netdev=net,romfile="),
            ]
        arguments = [word for option in options for word in option]
        self._qemu = spawn(["qemu-system-x86_64", *_MACHINE.split(), *arguments])
        try:
            self._wait_for_boot()
        except AssertionError as error:
            self.close()
            raise RuntimeError(f"the guest did not boot:\n{self.console_tail()}") from error

    def close(self):
        kill(self._qemu)

    def run(self, script, timeout=300):
        """Run a shell script in the guest, and return its output."""
        pid = self._start(script)

        def ended():
            status = self._ask("guest-exec-status", pid=pid, timeout=timeout)
            return status["exited"] and status

        status = eventually(ended, timeout, interval=0.5)
        out, errors = (
            base64.b64decode(status.get(name, "")).decode(errors="replace")
            for name in ("out-data", "err-data")
        )
        if status.get("exitcode") != 0:
            raise RuntimeError(f"in the guest, `{script}` failed:\n{out}{errors}")
        return out

    def import_images(self, archive):
        self.run(f"ctr --timeout 0 --namespace k8s.io images import /mnt/{archive}", timeout=1800)

    def boot_id(self):
        return self.run("cat /proc/sys/kernel/random/boot_id").strip()

    def reboot(self):
        """Reset the machine without stopping its programs first. Returns the new boot id."""
        self.run("sync")
        return self._reset(self._boots())

    def own_reboots(self):
        """How often the guest's kernel has restarted the machine. A reset does not count."""
        return self.console.read_text(errors="replace").count("reboot: Restarting system")

    def wait_for_own_reboot(self, earlier):
        """Until it is up again after more than `earlier` of them. Returns the new boot id."""

        def since_the_restart():
            return self.console.read_text(errors="replace").rpartition("Restarting system")[2]

        eventually(lambda: self.own_reboots() > earlier, BOOT_TIMEOUT, interval=0.5)
        try:
            eventually(lambda: "Welcome to" in since_the_restart(), RESET_TIMEOUT, interval=0.5)
        except AssertionError:
            return self._reset(self._boots())
        self._wait_for_boot()
        return self.boot_id()

    def _reset(self, boots):
        def has_booted_after_a_reset():
            with socket.socket(socket.AF_UNIX) as monitor:
                monitor.connect(str(self._monitor))
                monitor.sendall(b"system_reset\n")
                return eventually(lambda: self._boots() > boots, RESET_TIMEOUT, interval=0.5)

        # An emulated machine now and then hangs in its reset.
        eventually(has_booted_after_a_reset, BOOT_TIMEOUT)
        self._wait_for_boot()
        return self.boot_id()

    def power_off(self):
        self._start("sleep 1; systemctl poweroff")
        self._qemu.wait(BOOT_TIMEOUT)

    def console_tail(self):
        return self.console.read_text(errors="replace")[-6000:] if self.console.exists() else ""

    def _boots(self):
        return self.console.read_text(errors="replace").count("Welcome to")

    def _wait_for_boot(self):
        eventually(lambda: self._ask("guest-ping", timeout=5), BOOT_TIMEOUT, equals={}, interval=1)
        self.run("systemctl start containerd", BOOT_TIMEOUT)

    def _start(self, script):
        arguments = {"path": "/bin/sh", "arg": ["-c", script], "capture-output": True}
        return self._ask("guest-exec", **arguments)["pid"]

    def _ask(self, command, timeout=300, **arguments):
        if self._qemu.poll() is not None:
            raise RuntimeError(f"qemu has ended:\n{self.console_tail()}")
        # An answer to an earlier question that timed out may come first.
        request = {"execute": command, "arguments": arguments, "id": secrets.token_hex(8)}
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(str(self._socket))
            connection.sendall(json.dumps(request).encode() + b"\n")
            with connection.makefile() as lines:
                answer = next((json.loads(each) for each in lines if request["id"] in each), {})
        if "return" not in answer:
            raise ConnectionError(f"the guest agent did not do {command}: {answer}")
        return answer["return"]
