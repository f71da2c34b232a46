#!/bin/sh
# Usage: collect.sh NAME MOST_BYTES SECONDS [COMMAND [ARG...]]
# Gathers what COMMAND prints and what it leaves in its working directory. Without a command, gathers the kernel
# logs and what the host says of itself and its GPUs. Then sends the first part, as send.sh sends the others.
set -eu
export LC_ALL=C
umask 077
. ./shared/identity.sh
. ./shared/installer.sh
. ./shared/parcel.sh
. ./shared/survey.sh

folder=$parcels/$1 most=$2 seconds=$3
shift 3

survey() {
    kernel_log | tail -c 8000000 >kernel.log
    timeout 30 journalctl -k -b -1 --no-pager 2>/dev/null | tail -c 8000000 >kernel-previous-boot.log
    for fact in sys_vendor product_name product_serial board_serial bios_version; do
        echo "$fact: $(cat "/sys/class/dmi/id/$fact" 2>/dev/null)"
    done >system.txt
    for module in nvidia amdgpu; do
        [ ! -e "/sys/module/$module/version" ] || echo "$module: $(cat "/sys/module/$module/version")"
    done >>system.txt
    identities >gpus.txt
    [ ! -e /sys/module/nvidia/version ] || smi -q >nvidia-smi.txt || true
}

root=
if [ $# -gt 0 ]; then
    refuse_under_an_installer
    if ! command -v "$1" >/dev/null; then
        root=/run/nvidia/driver
        # shellcheck disable=SC2016
        chroot "$root" sh -c 'command -v "$0"' "$1" >/dev/null 2>&1 || die "$1 is not installed on the host"
    fi
fi

mkdir -p "$parcels" "$root$folder"
trap 'rm -rf "$root$folder"' EXIT
# What an interrupted collection has left.
find "$parcels" "$root$parcels" -mindepth 1 -maxdepth 1 -mmin +1440 -exec rm -rf {} + 2>/dev/null || true
cd "$root$folder"

status=0
if [ $# -eq 0 ]; then
    survey
else
    # shellcheck disable=SC2016
    [ -z "$root" ] || set -- chroot "$root" sh -c 'cd "$0" && exec "$@"' "$folder" "$@"
    # What a collector has written before it fails or hangs is still worth having.
    timeout -k 10 "$seconds" "$@" >console.txt 2>&1 </dev/null 3>&- || status=$?
fi

tar -cf "$parcel" . || [ $? -eq 1 ] || { rm -f "$parcel" && die "the collection could not be packed"; }
[ "$(wc -c <"$parcel")" -le "$most" ] || die "it is larger than $most bytes, and stays on the host for a day as $parcel"
send_part 0
echo "status=$status" >&3
