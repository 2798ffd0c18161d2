# Kubeflow can't give a step `fsGroup`. This Job mounts the cache with it once, which leaves the volume writable for
# the steps' group. It fails on storage that ignores `fsGroup`, whose administrator must then grant that access.
#   kubectl -n NAMESPACE apply -f deploy/pipeline/cache.yaml -f deploy/kubeflow/open-cache.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: tokext-open-cache
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {sidecar.istio.io/inject: "false"} # a sidecar would keep the Job from ending
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: cache
          persistentVolumeClaim: {claimName: tokext-cache}
      containers:
        - name: open-cache
          image: busybox:1.37
          command: [sh, -c, "ls -ld /cache && test -w /cache"]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
