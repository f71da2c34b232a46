# Reads a host whose GPUs may be broken. The caller also includes identity.sh.

# Under NVIDIA's operator, only the driver's container has the tool.
smi() {
    if command -v nvidia-smi >/dev/null; then
        timeout -k 5 20 nvidia-smi "$@" 2>&1
    else
        timeout -k 5 20 chroot /run/nvidia/driver nvidia-smi "$@" 2>&1
    fi
}

kernel_log() {
    timeout 30 dmesg 2>/dev/null || timeout 30 journalctl -k -b --no-pager 2>/dev/null
}

# NVIDIA's driver logs a GPU's UUID and serial before its first XID, so they are there after it has gone.
logged_identities() {
    kernel_log | awk '
        /NVRM: GPU at PCI:/ { pci = $(NF - 1); sub(/^PCI:/, "", pci); sub(/:$/, "", pci); uuid[pci] = $NF }
        /NVRM: GPU Board Serial Number: [0-9]/ && pci != "" { serial[pci] = $NF }
        END { for (pci in uuid) if (++rows <= 16) print substr("logged=, " pci ", " uuid[pci] ", " serial[pci], 1, 88) ", ," }'
}

identities() {
    if [ -e /sys/module/nvidia/version ]; then
        nvidia_identities
    else
        amd_identities
    fi
    logged_identities
}
