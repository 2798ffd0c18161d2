"""The `calibrated` engine: new rows fitted by next-token loss against the frozen model."""
