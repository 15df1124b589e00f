"""The one intake: tables, streams, Dask arrays and process groups, and their missing values."""
