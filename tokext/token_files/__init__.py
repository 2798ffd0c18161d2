"""Token files for pretraining: Megatron's format, the folder that holds them, and a dataset that reads them."""
