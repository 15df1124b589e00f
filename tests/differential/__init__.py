"""Hard tables, sent down every route and compared with a float64 reference."""
