"""Self-play training with MaskablePPO. `trainer` needs the train extra; `settings` does not."""
