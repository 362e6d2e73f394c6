"""New patients against those a model was trained on: before they are scored, and month by month."""
