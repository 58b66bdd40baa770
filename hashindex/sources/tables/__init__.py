"""Readers of tables: text, Parquet and data frames."""
