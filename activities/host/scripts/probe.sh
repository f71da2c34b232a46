#!/bin/sh
# Usage: probe.sh
# Writes version=, gpus= and gpu= lines about the loaded driver to descriptor 3. Changes nothing.
# It writes only on success: the kubelet reports the log tail only if the termination message is empty.
set -eu
export LC_ALL=C
. ./shared/fabric.sh
. ./shared/identity.sh
. ./shared/installer.sh

die() {
    echo "$*" >&2
    exit 1
}

smi() {
    timeout 60 nvidia-smi "$@" 2>&1
}

check_fabric_manager() {
    systemctl is-enabled --quiet nvidia-fabricmanager 2>/dev/null || return 0
    # Training the NVSwitch links can outlast the kubelet's start.
    give_up=$(($(date +%s) + 120))
    until state=$(systemctl is-active nvidia-fabricmanager); do
        if [ "$state" != activating ] || [ "$(date +%s)" -ge "$give_up" ]; then
            die "nvidia-fabricmanager is enabled but $state"
        fi
        sleep 2
    done
}

probe_nvidia() {
    read -r loaded </sys/module/nvidia/version
    command -v nvidia-smi >/dev/null || die "nvidia $loaded is loaded but nvidia-smi is not installed"
    # One row per physical GPU. `nvidia-smi -L` would list MIG devices too.
    rows=$(smi --query-gpu=driver_version --format=csv,noheader) ||
        die "nvidia-smi failed with status $? (module $loaded): $(printf %s "$rows" | tr '\n' ' ')"
    [ -n "$rows" ] || die "nvidia-smi lists no GPU"
    if other=$(printf '%s\n' "$rows" | grep -vxF -m 1 "$loaded"); then
        die "module $loaded is loaded but nvidia-smi reports: $other"
    fi
    check_fabric_manager
    check_registration
    printf 'version=%s\ngpus=%s\n' "$loaded" "$(printf '%s\n' "$rows" | grep -c .)" >&3
    nvidia_identities >&3
}

# Prints the release of amdgpu-dkms, if the loaded module is the one built from it.
amdgpu_release() {
    # shellcheck disable=SC2016
    package=$(dpkg-query -W -f '${Version}' amdgpu-dkms 2>/dev/null) ||
        package=$(rpm -q --qf '%{VERSION}-%{RELEASE}' amdgpu-dkms 2>/dev/null) || return 1
    # 1:6.16.13.30300400-2341068.24.04 is module 6.16.13, release 30.30.4, build 2341068.
    package=${package#*:}
    upstream=${package%%-*}
    build=${package#*-}
    [ "$loaded" = "${upstream%.*}" ] || [ "$loaded" = "$upstream" ] || return 1
    # Several releases share a module version, so follow the build to the file and the file to the kernel.
    dkms status -m amdgpu -k "$(uname -r)" 2>/dev/null | grep -q -- "-${build%%.*}[.,].*: installed" || return 1
    read -r checksum </sys/module/amdgpu/srcversion || return 1
    [ "$checksum" = "$(modinfo -F srcversion amdgpu)" ] || return 1
    echo "${upstream##*.}" | awk '
        /^[0-9]+$/ && (length($0) == 5 || length($0) == 8) {
            code = length($0) == 5 ? "0" $0 "00" : $0
            release = (substr(code, 1, 2) + 0) "." (substr(code, 3, 2) + 0)
            if (substr(code, 5, 4) + 0) release = release "." (substr(code, 5, 2) + 0)
            if (substr(code, 7, 2) + 0) release = release "." (substr(code, 7, 2) + 0)
            print release
        }'
}

probe_amdgpu() {
    # The module that ships with the kernel has no version.
    loaded=in-tree
    [ ! -e /sys/module/amdgpu/version ] || read -r loaded </sys/module/amdgpu/version
    # CPUs are KFD nodes without SIMDs. Partitions of one GPU differ only in the PCI function bits.
    gpus=$(awk '
        { value[FILENAME, $1] = $2; nodes[FILENAME] }
        END {
            for (node in nodes)
                if (value[node, "simd_count"] > 0) slots[value[node, "domain"], int(value[node, "location_id"] / 8)]
            for (slot in slots) count++
            print count + 0
        }' /sys/class/kfd/kfd/topology/nodes/*/properties) || die "amdgpu is loaded but its KFD topology is unreadable"
    [ "$gpus" -gt 0 ] || die "amdgpu is loaded but KFD lists no GPU"
    release=$(amdgpu_release) || release=
    {
        echo "version=$loaded"
        [ -z "$release" ] || echo "version=$release"
        echo "gpus=$gpus"
        amd_identities
    } >&3
}

refuse_under_an_installer
# NVIDIA first: beside it, amdgpu is usually the processor's own graphics.
if [ -e /sys/module/nvidia/version ]; then
    probe_nvidia
elif [ -e /sys/module/amdgpu/initstate ]; then
    probe_amdgpu
else
    die "no GPU driver is loaded: neither nvidia nor amdgpu"
fi
