# gpurefit upgrade plan -f examples/upgrade.yaml --snapshot examples/snapshot.json --now 2027-01-04T12:00:00Z
name: q1
version: "580.65.06"
nodeSelector: {lab/pool: gpu}
canary: {nodes: 1, soak: 30m}
