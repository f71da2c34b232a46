# Idle nodes go at once. Busy ones are left to finish their work for as long as the deadline allows.
name: q1
version: "580.65.06"
nodeSelector: {lab/pool: gpu}
maxUnavailable: 5
canary: {nodes: 1, soak: 2h}
deadline: 3d
