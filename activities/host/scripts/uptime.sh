#!/bin/sh
# Usage: uptime.sh
# Reports how long the host has been up, and whether it asks for a reboot. It changes nothing.
set -eu

read -r seconds _ </proc/uptime
required=no
if [ -e /var/run/reboot-required ]; then
    required=yes
elif command -v dnf >/dev/null; then
    # Its status is 1 both for a reboot that is required and for an error.
    case $(LC_ALL=C dnf '--disablerepo=*' needs-restarting -r 2>&1) in *"Reboot is required"*) required=yes ;; esac
fi
printf 'uptime=%s\nrequired=%s\n' "$seconds" "$required" >&3
