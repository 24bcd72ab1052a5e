"""The conversion of tables to a `Dataset`: labels, splits, features, targets and metrics."""
