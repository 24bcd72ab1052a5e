"""The parsing of label columns into classes or numbers, and the checks on them."""
