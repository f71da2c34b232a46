# Part of a policy: the firmware of ConnectX adapters, as a step that runs in a Job.
# UNTRIED: these commands have never run, and a failed burn can ruin an adapter. Try them on one node by hand first.
#
# Build the image from your distribution's mstflint and pciutils, and put NVIDIA's firmware into it as
# /firmware/VERSION/PSID.bin. Include the present version, for the way back.
# A spec then says: steps: [{name: nic-firmware, version: "28.43.1014"}]
steps:
  nic-firmware:
    # Prints a line for each ConnectX-7 (15b3:1021). "FW Version(Running)" follows "FW Version" until the reboot.
    read:
      - sh
      - -ec
      - |
        for device in $(lspci -D -d 15b3:1021 | awk '$1 ~ /\.0$/ { print $1 }'); do
          answer=$(mstflint -d "$device" query)
          echo "$answer" | awk '/^FW Version/ { version = $NF } END { print version }'
        done
    apply: &burn
      - sh
      - -ec
      - |
        for device in $(lspci -D -d 15b3:1021 | awk '$1 ~ /\.0$/ { print $1 }'); do
          answer=$(mstflint -d "$device" query)
          in_flash=$(echo "$answer" | awk '/^FW Version:/ { print $NF }')
          psid=$(echo "$answer" | awk '/^PSID:/ { print $NF }')
          [ "$in_flash" = "$1" ] || mstflint -d "$device" -i "/firmware/$1/$psid.bin" --yes burn
        done
      - nic-firmware
    undo: *burn
    # Some servers load new firmware only after a power cycle. There the check after the reboot fails.
    reboot: shared
    allowedVersions: ["28.*"]
    timeout: 30m
    job:
      template:
        spec:
          containers:
            - name: mstflint
              image: registry.example.com/connectx-firmware:1
              # It reaches the adapters through their PCI configuration space in /sys.
              securityContext: {privileged: true}
