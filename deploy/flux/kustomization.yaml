apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - automation.yaml
# kustomize keeps the name and the tag apart, as a Helm chart's values do, so each marker names its part.
images:
  - name: ghcr.io/owner/lanewright
    newName: ghcr.io/owner/lanewright # {"$imagepolicy": "flux-system:lanewright:name"}
    newTag: main-0000000-0 # {"$imagepolicy": "flux-system:lanewright:tag"}
