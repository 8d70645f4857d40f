"""Training either half of a bottleneck, as a LoRA adapter."""
