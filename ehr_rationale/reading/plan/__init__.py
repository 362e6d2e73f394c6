"""Each table's use and each column's role, decided before anything is read in full."""
