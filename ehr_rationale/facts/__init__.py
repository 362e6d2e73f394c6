"""A cohort's events as facts, and the courses of events among them."""
