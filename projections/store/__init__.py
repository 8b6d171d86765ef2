"""The store: immutable Parquet files, their manifests, and the DuckDB that reads them."""
