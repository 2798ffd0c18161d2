# A namespace of their own, because whoever may start a pod in a namespace can read its Secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokext-servers
resources: [namespace.yaml, zenml.yaml, mlflow.yaml]
images:
  - {name: tokext, newName: registry.example.com/tokext, newTag: 0.2.0} # built from deploy/Dockerfile
configMapGenerator:
  - name: mlflow-auth
    files: [mlflow-auth.ini]
  # MLflow's address behind your Ingress, as a browser shows it: with its port, unless that is the scheme's own.
  - name: mlflow-ingress
    literals: [INGRESS_SCHEME=https, INGRESS_HOST=mlflow.example.com]
