"""The reasons that a model gives across a cohort, and whether they hold on patients it has not seen."""
