"""Lanes and canaries as Kubernetes resources. Only `api.py` and `controller.py` need the `kubernetes` extra."""
