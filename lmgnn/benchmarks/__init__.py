"""`lmgnn bench` and `lmgnn scaling`."""
