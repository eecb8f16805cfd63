"""Jobs and models in a SQL database."""
