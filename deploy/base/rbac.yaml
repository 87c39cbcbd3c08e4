apiVersion: v1
kind: ServiceAccount
metadata:
  name: lanewright
  namespace: lanewright
---
# No Secrets, ConfigMaps, nodes, exec or port-forward.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lanewright-operator
rules:
  - apiGroups: [lanewright.dev]
    resources: [lanes]
    verbs: [get, list, watch, patch] # patch is for automatic promotion, and to undo one that failed
  - apiGroups: [lanewright.dev]
    resources: [canaries]
    verbs: [get, list, watch]
  - apiGroups: [lanewright.dev]
    resources: [lanes/status, canaries/status]
    verbs: [update]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lanewright-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lanewright-operator}
subjects:
  - {kind: ServiceAccount, name: lanewright, namespace: lanewright}
---
# Bind this in a namespace for people, or a CI job, who may try changes but not make them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lanewright-canary-author
rules:
  - apiGroups: [lanewright.dev]
    resources: [canaries]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [lanewright.dev]
    resources: [lanes]
    verbs: [get, list, watch]
---
# A Lane runs any image with any Secret of its namespace, so bind this only for those who may create pods there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lanewright-lane-owner
rules:
  - apiGroups: [lanewright.dev]
    resources: [lanes, canaries]
    verbs: [get, list, watch, create, update, patch, delete]
