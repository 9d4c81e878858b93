"""From a CSV or Parquet file to a frame of numbers, dates and categories."""
