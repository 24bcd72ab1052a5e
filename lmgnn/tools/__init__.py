"""`lmgnn inspect`, `lmgnn explain` and `--dry-run`."""
