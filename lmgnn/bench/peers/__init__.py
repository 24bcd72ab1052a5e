"""The peers' side of each benchmark: scripts for `contestant.py`, which import nothing of lmgnn's."""
