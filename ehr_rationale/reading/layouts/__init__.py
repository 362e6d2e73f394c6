"""One module for each known layout. Each in turn takes the files that it recognises; the rest are plain tables."""

from ehr_rationale.reading.layouts import fhir, medicare, meds, mimic, omop, synthea, tuva
from ehr_rationale.reading.plan.stated import Layout

LAYOUTS: tuple[Layout, ...] = (fhir, omop, mimic, synthea, meds, medicare, tuva)
