"""What llama.cpp's flags, its log and its memory all count in."""

CONTEXT_PADDING = 256
# A quantised block is 32 values with their scale.
CACHE_BITS: dict[str, float] = {"f32": 32, "f16": 16, "bf16": 16, "f8_e4m3": 8}
CACHE_BITS |= {"q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5}
SPEC_TYPES = {"none": "none", "ngram": "ngram-simple", "draft": "draft-simple", "mtp": "draft-mtp"}
METHODS = {spec_type: method for method, spec_type in SPEC_TYPES.items()}
