# Apply this in each namespace that has Lanes, so that only the operator can reach a twin.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lanewright-twins
spec:
  podSelector:
    matchExpressions:
      - {key: lanewright.dev/twin, operator: Exists}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: lanewright}
          podSelector:
            matchLabels: {app.kubernetes.io/name: lanewright}
