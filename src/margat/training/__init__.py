"""One loop for full-batch, sampled and distributed training; metrics; checkpoints."""
