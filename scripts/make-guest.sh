#!/bin/sh
# usage: make-guest.sh FOLDER
# As root: writes FOLDER/root.tar, a small Debian 12 with systemd and Python, and FOLDER/kernel, Debian's cloud kernel.
set -eu
cd "$1"

# The kernel is only unpacked. It has NVMe and ext4 built in, so it boots without modules or an initrd.
export UNPACK_KERNEL='
    cd /tmp
    apt-get download $(apt-cache depends linux-image-cloud-amd64 | grep -o "linux-image-[0-9].*") >&2
    dpkg-deb --fsys-tarfile linux-image-*.deb | tar --extract --to-stdout --wildcards "./boot/vmlinuz-*"
'
mmdebstrap --variant=apt --include=systemd-sysv,dbus,procps,mount,python3-venv \
    --customize-hook='chroot "$1" sh -ec "$UNPACK_KERNEL" >kernel' \
    --customize-hook='chroot "$1" python3 -m venv /opt/jobtrail' \
    bookworm unfinished.tar
mv unfinished.tar root.tar
