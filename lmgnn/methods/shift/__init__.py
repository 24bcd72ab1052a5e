"""Training under distribution shift. docs/shift.md has the formulas."""
