"""Other programs' answers on tables that every clone has. See README.md."""
