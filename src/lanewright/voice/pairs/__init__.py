"""Examples to train on: a beat, and the passage that it stands for."""
