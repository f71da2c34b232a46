apiVersion: v2
name: gpurefit
description: Upgrades, repairs and reboots the GPU nodes of a Kubernetes cluster, within one budget
type: application
version: 0.2.0
appVersion: "0.2.0"
keywords: [gpu, nvidia, amd, node, upgrade, remediation, temporal]
