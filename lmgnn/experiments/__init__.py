"""Many runs: over seeds, over settings to compare, and in search of the best."""
