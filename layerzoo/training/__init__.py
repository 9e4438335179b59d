"""How models learn: greedy pretraining, fine-tuning and distilling."""
