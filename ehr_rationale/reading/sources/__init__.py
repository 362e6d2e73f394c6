"""Named tables, from files, frames or a database. Nothing here knows what a column means."""
