"""The guest's disk: Debian, the kubelet, and the lasting images already imported."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.node.build import debian, images
from tests.node.build.cache import cached
from tests.node.build.debian import FILES
from tests.node.guest import Guest, make_file_system
from tests.rig import program


def kernel():
    return debian.tools() / "vmlinuz"


def disk():
    tools, root, lasting = debian.tools(), debian.root(), images.lasting()
    kubelet = program("kubelet")

    def build(folder):
        with tempfile.TemporaryDirectory() as scratch:
            tree, shared = Path(scratch, "root"), Path(scratch, "shared")
            tree.mkdir()
            subprocess.run(["tar", "--extract", "--file", root, "--directory", tree], check=True)
            shutil.copytree(FILES / "root", tree, dirs_exist_ok=True)
            shutil.copytree(tools / "modules", tree / "usr/lib/modules", symlinks=True)
            shutil.copy(kubelet, tree / "usr/local/bin")
            # It is a copy of this machine's.
            (tree / "etc/resolv.conf").write_text("")
            _choose_units(tree)
            make_file_system(tree, folder / "disk.raw", "8G")

            shared.mkdir()
            shutil.copy(lasting, shared)
            guest = Guest(Path(scratch), kernel(), folder / "disk.raw", shared, keep_changes=True)
            with contextlib.closing(guest):
                guest.import_images(lasting.name)
                guest.power_off()

    parts = (tools.name, root.parent.name, lasting.parent.name, str(kubelet))
    return cached("disk", build, *parts, FILES / "root") / "disk.raw"


def _choose_units(tree):
    ours = [path.name for path in (FILES / "root/etc/systemd/system").glob("*.service")]
    unwanted = ("getty.target", "timers.target")
    for arguments in (("enable", *ours), ("mask", *unwanted)):
        subprocess.run(["chroot", tree, "systemctl", "--quiet", *arguments], check=True)
