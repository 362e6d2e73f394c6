"""What a cell holds: a date, a code, an id or a value, as people write them."""
