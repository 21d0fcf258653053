"""One loop for full-batch, sampled and distributed training, and its checkpoints."""
