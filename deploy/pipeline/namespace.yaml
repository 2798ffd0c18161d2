apiVersion: v1
kind: Namespace
metadata:
  name: tokext
  labels:
    pod-security.kubernetes.io/enforce: restricted
