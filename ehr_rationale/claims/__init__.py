"""From claims files to a cohort, and from a cohort to examples."""
