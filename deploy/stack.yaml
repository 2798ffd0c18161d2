# tokext stack -c deploy/stack.yaml
name: tokext
context: my-cluster
namespace: tokext
image: registry.example.com/tokext:0.2.0
artifact_store: s3://my-bucket/zenml
mlflow_uri: http://mlflow.tokext-servers.svc.cluster.local:5000
# For the links between the two dashboards: the Ingresses' addresses, or those of `kubectl port-forward`.
mlflow_ui_url: https://mlflow.example.com
zenml_ui_url: https://zenml.example.com
credentials_secret: tokext-credentials
cache_claim: tokext-cache
