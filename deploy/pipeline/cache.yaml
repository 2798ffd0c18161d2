# Downloaded base models, shared by all steps. Patch in a storage class that several nodes can mount.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tokext-cache
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 200Gi
