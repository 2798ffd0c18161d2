"""MLflow: runs, registered versions, and the hand-off to pretraining."""
