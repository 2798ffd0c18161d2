# tokext stack -c deploy/stack.yaml
name: tokext
context: my-cluster
namespace: tokext
image: registry.example.com/tokext:0.1.0
artifact_store: s3://my-bucket/zenml
mlflow_uri: http://mlflow.tokext-servers.svc.cluster.local:5000
credentials_secret: tokext-credentials
cache_claim: tokext-cache
