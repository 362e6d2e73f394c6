"""The prior, the selector, the predictor and the outcome. Nothing here touches the disk."""
