"""Which examples train, validate and test, and what each of them may see."""
