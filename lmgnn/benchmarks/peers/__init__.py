"""Other libraries' side of each benchmark, as scripts for other interpreters."""
