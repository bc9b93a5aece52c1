#!/bin/sh
# Runs in a Debian chroot. Leaves the guest's kernel and the test programs in /out.
set -eu
cd "$(dirname "$0")"
version=$(ls /lib/modules)
mkdir -p /out/modules /out/bin

cp "/boot/vmlinuz-$version" /out/vmlinuz
echo 'obj-m := xid.o' > Kbuild
make --silent -C "/lib/modules/$version/build" M="$PWD" modules
install -D xid.ko "/lib/modules/$version/extra/xid.ko"
depmod "$version"
cp -a "/lib/modules/$version" /out/modules/

cp /bin/busybox /out/bin/
for applet in sh sleep touch test dd; do
    ln -s busybox "/out/bin/$applet"
done
gcc -O2 -static -o /out/bin/hog hog.c
aarch64-linux-gnu-as -o arm64.o arm64.s
aarch64-linux-gnu-ld -o /out/bin/arm64 arm64.o
