"""Proofs, probes and the gate."""
