# Repairs on bare metal. Leave remediation.mode at observe first, and read what it would do.
mode: enforce
remediation:
  mode: enforce
  rules:
    Xid79: {action: power-cycle}
    Xid63: {action: reset}
    # A condition of your own detector.
    InfinibandLinkUp: {unhealthyWhen: false, after: 2m, action: reboot, approval: true}
    "alert:GpuOverheats": {action: manual, message: "See the cooling runbook"}
  powerCycle:
    redfish:
      url: "https://{node}.bmc.example.com"
      # kubectl -n gpurefit create secret generic gpurefit-bmc \
      #   --from-file=username --from-file=password --from-file=ca.crt
      secret: gpurefit-bmc
notify:
  webhooks:
    # kubectl -n gpurefit create secret generic slack --from-file=url
    - secret: slack
      format: slack
      topics: [approval, quarantine, breaker]
