"""LoRA training. Only `model.py` and `loop.py` import the train extra."""
