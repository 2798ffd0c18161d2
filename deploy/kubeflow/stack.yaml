# A multi-user Kubeflow: tokext stack -c deploy/kubeflow/stack.yaml
name: tokext-kubeflow
orchestrator: kubeflow
kubeflow_url: https://kubeflow.example.com/pipeline
namespace: my-profile
# Only the path is stored. The token must be renewed, or last, for as long as a run is waited for.
kubeflow_token_file: ~/.config/tokext/kubeflow-token
image: registry.example.com/tokext:0.2.0
artifact_store: s3://my-bucket/zenml
mlflow_uri: http://mlflow.tokext-servers.svc.cluster.local:5000
mlflow_ui_url: https://mlflow.example.com
zenml_ui_url: https://zenml.example.com
credentials_secret: tokext-credentials
cache_claim: tokext-cache
