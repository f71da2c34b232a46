#!/bin/sh
# Usage: probe-nvidia-container.sh
# As probe.sh, for a driver that NVIDIA's operator runs in a container: the host has no nvidia-smi of its own.
set -eu
export LC_ALL=C
. ./shared/fabric.sh
. ./shared/identity.sh

die() {
    echo "$*" >&2
    exit 1
}

smi() {
    timeout 60 chroot /run/nvidia/driver nvidia-smi "$@" 2>&1
}

check_fabric() {
    for switch in /proc/driver/nvidia-nvswitch/devices/*; do
        [ -e "$switch" ] || continue
        # The kernel keeps 15 characters of a process's name.
        pgrep -x nv-fabricmanage >/dev/null || die "the node has NVSwitches, but no fabric manager is running"
        break
    done
    check_registration
}

[ -e /sys/module/nvidia/version ] || die "the nvidia module is not loaded"
read -r loaded </sys/module/nvidia/version
rows=$(smi --query-gpu=driver_version --format=csv,noheader) ||
    die "the driver container's nvidia-smi failed with status $? (module $loaded): $(printf %s "$rows" | tr '\n' ' ')"
[ -n "$rows" ] || die "nvidia-smi lists no GPU"
if other=$(printf '%s\n' "$rows" | grep -vxF -m 1 "$loaded"); then
    die "module $loaded is loaded but nvidia-smi reports: $other"
fi
check_fabric
printf 'version=%s\ngpus=%s\n' "$loaded" "$(printf '%s\n' "$rows" | grep -c .)" >&3
nvidia_identities >&3
