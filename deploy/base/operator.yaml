apiVersion: v1
kind: Namespace
metadata:
  name: lanewright
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lanewright
  namespace: lanewright
spec:
  # Two operators would each give a device away, so the old one ends before the new one starts.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: lanewright}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lanewright}
    spec:
      serviceAccountName: lanewright
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          # REPLACE THIS with the image that you built from deploy/Dockerfile. No registry can have this name.
          # It is the whole reference, so its marker has no suffix. With `:tag`, Flux would leave only a tag here.
          image: replace-me.invalid/lanewright:TAG # {"$imagepolicy": "flux-system:lanewright"}
          args: [kube, operator, --health, "0.0.0.0:8080"]
          startupProbe:
            httpGet: {path: /healthz, port: 8080}
            failureThreshold: 12
          livenessProbe:
            httpGet: {path: /healthz, port: 8080}
            timeoutSeconds: 10
          resources:
            # No CPU limit: a throttled operator would time the twins wrongly.
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 2Gi}
