"""The stages. None imports another, nor ZenML, MLflow or Kubernetes."""
