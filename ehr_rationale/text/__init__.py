"""Documents to examples, and ERASER's figures."""
