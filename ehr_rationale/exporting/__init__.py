"""A model in a form that needs no Python: a points card, or a SQL query."""
