"""The checks that a comparison runs. `table.py` lists them."""
