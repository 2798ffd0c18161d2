# A namespace of their own, because whoever may start a pod in a namespace can read its Secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokext-servers
resources: [namespace.yaml, zenml.yaml, mlflow.yaml]
