# Tells Argo CD the health of a NodeRollout. Merge it into Argo CD's own ConfigMap:
# kubectl -n argocd patch configmap argocd-cm --patch-file examples/argocd-health.yaml
data:
  resource.customizations.health.gpurefit.dev_NodeRollout: |
    local health = {status = "Progressing", message = "waiting for gpurefit's worker"}
    if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
      return health
    end
    local waits = {paused = true, scheduled = true, ["awaiting-approval"] = true}
    local meanings = {
      Ready = "Healthy",
      Stalled = "Degraded",
      Reconciling = waits[obj.status.phase] and "Suspended" or "Progressing",
    }
    for _, condition in ipairs(obj.status.conditions or {}) do
      if condition.status == "True" and meanings[condition.type] then
        health = {status = meanings[condition.type], message = condition.message}
      end
    end
    return health
