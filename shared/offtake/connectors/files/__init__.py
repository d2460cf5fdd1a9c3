"""Sets of JSON, CSV, Excel and Parquet files as tables: on disk, on S3 and on Azure Blob."""
