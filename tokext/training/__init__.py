"""The one trainer, which `train` and the probe of `eval_init` both call."""
