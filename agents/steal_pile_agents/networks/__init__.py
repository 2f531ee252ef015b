"""Network architectures, their serialization, and the pretrained weights."""
