"""`lmgnn doctor`: checks and rates of a machine or a cluster, with models that need no download."""
