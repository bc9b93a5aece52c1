"""What the guest takes from Debian: a kernel with the test programs, and a root file system."""

import shlex
import subprocess
from pathlib import Path

from tests.node.build.cache import cached

FILES = Path(__file__).parents[1] / "files"


def tools():
    """A folder with `vmlinuz`, its `modules`, and the static programs in `bin`."""

    def build(folder):
        packages = (
            "linux-image-cloud-amd64,linux-headers-cloud-amd64,tiny-initramfs,"
            "make,gcc,libc6-dev,binutils-aarch64-linux-gnu,busybox-static"
        )
        hooks = (
            f"copy-in {shlex.quote(str(FILES / 'tools'))} /",
            'chroot "$1" sh /tools/build.sh',
            f"sync-out /out {shlex.quote(str(folder))}",
        )
        options = [f"--customize-hook={hook}" for hook in hooks]
        _mmdebstrap(packages, *options, "bookworm", "/dev/null")

    return cached("tools", build, FILES / "tools")


def root():
    """A tar file. Bookworm's containerd is too old for this kubelet."""

    def build(folder):
        packages = (
            "systemd,systemd-sysv,dbus,containerd,runc,containernetworking-plugins,"
            "iptables,iproute2,kmod,qemu-guest-agent"
        )
        _mmdebstrap(packages, "trixie", folder / "root.tar")

    return cached("root", build) / "root.tar"


def _mmdebstrap(packages, *arguments):
    options = ("--quiet", "--variant=minbase", f"--include={packages}")
    subprocess.run(["mmdebstrap", *options, *arguments], check=True)
