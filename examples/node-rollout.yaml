# kubectl apply -f examples/node-rollout.yaml
# kubectl wait noderollout/january --for=condition=Complete --timeout=168h
apiVersion: gpurefit.dev/v1alpha1
kind: NodeRollout
metadata:
  name: january
spec:
  version: "580.65.06"
  steps:
    - {name: kernel, version: "6.8.0-60"}
  canary: {nodes: 1, soak: 30m}
  deadline: 7d
