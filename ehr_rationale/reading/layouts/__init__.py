"""One module for each known layout. Each in turn takes the files that it recognises; the rest are plain tables."""

from ehr_rationale.reading.layouts import medicare, meds, mimic, tuva
from ehr_rationale.reading.stated import Layout

LAYOUTS: tuple[Layout, ...] = (meds, mimic, medicare, tuva)
