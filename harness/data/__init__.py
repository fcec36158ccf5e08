"""From raw files to a Parquet store, and from the store to batches."""
