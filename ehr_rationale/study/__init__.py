"""From events to a cohort: who is in it, from which day, with which history and which outcome."""
