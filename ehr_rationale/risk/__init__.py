"""From log odds to a risk: weights for people who left, and calibration."""
