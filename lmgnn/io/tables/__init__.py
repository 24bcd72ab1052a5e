"""Readers that turn CSV, Parquet, JSON, workbooks and data frames into a `Table`."""
