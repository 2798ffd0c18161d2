apiVersion: v1
kind: Namespace
metadata:
  name: tokext
  labels:
    pod-security.kubernetes.io/enforce: restricted
    tokext/mlflow-client: "true" # for MLflow's NetworkPolicy
