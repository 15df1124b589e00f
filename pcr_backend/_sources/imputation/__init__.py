"""Fill a table's gaps from a low-rank model: the model, its fit, and the choice of its rank."""
