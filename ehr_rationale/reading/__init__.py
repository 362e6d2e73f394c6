"""From files to typed events."""
