"""From documents to examples, and from results to ERASER's format and figures."""
