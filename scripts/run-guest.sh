#!/bin/sh
# usage: run-guest.sh FOLDER BIN
# Boots what make-guest.sh put in FOLDER, with this checkout installed, and runs tests/kernel in it.
# BIN has a python with pip, and a nats-server.
set -eu
folder=$1 bin=$2
work=$(mktemp -d)
root=$work/root
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
trap 'as_root rm -rf "$work"' EXIT
trap 'exit 1' INT TERM

# What is added to the guest, at the paths that it has there.
added=$work/added
mkdir -p "$added/wheels" "$added/checkout" "$added/opt/jobtrail/bin" "$added/etc/systemd/system"
pip() { "$bin/python" -m pip --quiet --disable-pip-version-check "$@"; }
pip wheel --no-deps --wheel-dir "$added/wheels" .
pip download --python-version 3.11 --only-binary :all: --constraint constraints.txt --dest "$added/wheels" \
    "$added"/wheels/jobtrail-*.whl pytest pytest-timeout
cp "$bin/nats-server" "$added/opt/jobtrail/bin/"
cp --recursive --parents compose/systemd tests/kernel tests/support/hardware.py tests/support/waiting.py \
    "$added/checkout/"
cp tests/kernel/kernel-tests.service "$added/etc/systemd/system/"
printf '%s\n' "${PYTEST_ADDOPTS:-}" >"$added/checkout/options"
echo n1.example.org >"$added/etc/hostname"
echo 127.0.0.1 localhost n1.example.org n1 >"$added/etc/hosts"

mkdir --mode 755 "$root"
as_root tar --extract --file "$folder/root.tar" --directory "$root" --exclude './dev/*'
tar --create --directory "$added" --owner 0 --group 0 --mode u=rwX,go=rX . | as_root tar --extract --directory "$root"
# pip also compiles the bytecode, which would take minutes under emulation.
as_root chroot "$root" env --ignore-environment sh -ec \
    'umask 022; /opt/jobtrail/bin/pip install --quiet --no-index /wheels/*.whl; rm -r /wheels'
truncate --size 2G "$work/disk"
as_root /sbin/mke2fs -q -t ext4 -O ^has_journal -d "$root" "$work/disk"

# With no udev, a login prompt would wait for its device until that timed out.
units='systemd.mask=getty.target systemd.wants=kernel-tests.service'
# The serial ports carry the kernel's console, pytest's output and its exit code.
# tsc=reliable keeps the guest of a busy host from changing to a clock that is slow to read.
# One thread runs both CPUs, so the guest takes one core of the host.
timeout --foreground 900 qemu-system-x86_64 -accel tcg,thread=single -cpu Nehalem -smp 2 -m 2G \
    -nodefaults -nic none -display none -no-reboot -kernel "$folder/kernel" \
    -append "root=/dev/nvme0n1 rw console=ttyS0 panic=-1 mitigations=off tsc=reliable $units" \
    -drive "file=$work/disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,drive=disk,serial=disk \
    -serial "file:$work/console" -serial stdio -serial "file:$work/code" </dev/null || echo "QEMU ended with $?." >&2

code=$(tr -cd 0-9 <"$work/code")
if [ -z "$code" ]; then
    echo "The tests did not finish. The guest's console ended with:" >&2
    tail -n 100 "$work/console" >&2
fi
exit "${code:-1}"
