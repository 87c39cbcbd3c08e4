"""Canary a vLLM or llama.cpp config change on a twin before it reaches production."""
