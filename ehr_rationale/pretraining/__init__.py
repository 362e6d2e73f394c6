"""Code vectors learned once from unlabelled histories, for any later study."""
