apiVersion: v1
kind: Namespace
metadata:
  name: tokext-servers
  labels:
    pod-security.kubernetes.io/enforce: restricted
