"""Many runs at once: comparing settings, and searching for the best."""
