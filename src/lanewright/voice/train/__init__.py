"""LoRA training. Only `model.py` and `loop.py` need the train extra in order to be imported."""
