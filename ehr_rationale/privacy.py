"""The one floor under everything that is shared: a model, a run's summary and the report."""

# No name, count or value may rest on fewer people. It is CMS's rule for published counts.
MIN_PEOPLE = 11
