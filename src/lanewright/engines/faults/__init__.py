"""Faults that every engine can have, by family. The first rule that matches a line wins.

A remedy names a setting as `{context}`, and each engine has its own word for that: see `remedies.py`.
"""

from lanewright.engines.faults import gpu, memory, models, requests, system

RULES = (*system.CONTAINERS, *memory.RULES, *gpu.RULES, *models.RULES, *requests.RULES, *system.RULES)
