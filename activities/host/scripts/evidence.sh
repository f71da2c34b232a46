#!/bin/sh
# Usage: evidence.sh
# Writes the kernel log's last lines about GPUs to descriptor 3. Changes nothing.
set -eu
export LC_ALL=C

if ! log=$(timeout 30 dmesg 2>/dev/null) && ! log=$(timeout 30 journalctl -k -b --no-pager 2>/dev/null); then
    echo "neither dmesg nor journalctl can read the kernel log" >&2
    exit 1
fi

# One fault can log itself a million times, so each text is kept once, with a count. A termination
# message holds 4 KiB: where that is too little, the oldest lines go.
printf '%s\n' "$log" | grep -iE 'NVRM|Xid|nvidia|nvswitch|amdgpu|kfd|AER:|pcieport|hardware error|mce:' | awk '
    {
        text = $0
        sub(/^\[[^]]*\] */, "", text)
        sub(/^.* kernel: /, "", text)
        if (!(text in seen)) {
            first[++kept] = substr($0, 1, 300)
            key[kept] = text
        }
        seen[text]++
    }
    END {
        for (i = kept; i > 0; i--) {
            line = first[i] (seen[key[i]] > 1 ? " (" seen[key[i]] " times)" : "") "\n"
            if (length(out) + length(line) > 4000) break
            out = line out
        }
        printf "%s", kept ? out : "the kernel log has no line about GPUs\n"
    }' >&3
