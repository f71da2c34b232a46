# Each prints a line for each GPU: gpu=INDEX, PCI ADDRESS, UUID, SERIAL, FIRMWARE, MODEL. Neither ever fails.

# The caller defines smi(). With a GPU off the bus, nvidia-smi fails but may still list the others.
nvidia_identities() {
    { smi --query-gpu=index,pci.bus_id,uuid,serial,vbios_version,name --format=csv,noheader || true; } |
        awk -F, 'NF >= 6 && /^[0-9]+,/ && ++rows <= 16 { print "gpu=" substr($0, 1, 150) }'
}

# From sysfs, because a host whose driver comes from AMD's operator has no amd-smi.
amd_identities() {
    for device in /sys/bus/pci/drivers/amdgpu/*:*; do
        [ -d "$device" ] || continue
        printf 'gpu=, %s' "${device##*/}"
        for file in unique_id serial_number vbios_version product_name; do
            printf ', %s' "$(timeout 5 head -c 32 "$device/$file" 2>/dev/null | tr -d ',\n')"
        done
        echo
    done | head -n 16
}
