"""Reading a cohort for any verb."""

import datetime as dt
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.extract import gather
from ehr_rationale.reading.flow import Flow
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.tables import Input, Inputs, listed, naming
from ehr_rationale.settings import Settings, resolve
from ehr_rationale.settings.design import Design
from ehr_rationale.settings.reading import Reading
from ehr_rationale.study.building import build_cohort
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.tokens.facts import CodeTokenizer
from ehr_rationale.vocab.systems import DIAGNOSES, system_name

PathLike = str | Path
# These describe one export, and could silently misread the next.
_NOT_INHERITED = {"date_format", "separator", "encoding", "sheet"}
_FIXED_BY_TRAINING = ("lookback", "gap", "exclude_codes")


@contextmanager
def scratch_beside(out: Path | None) -> Iterator[Scratch]:
    """Patient data goes only where the user asked: beside the output, or nowhere."""
    if out is None:
        yield Scratch()
        return
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(dir=out.parent, prefix=".draft-")
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from error
    with folder:
        yield Scratch(Path(folder.name))


@dataclass(frozen=True)
class Claims:
    cohort: Inputs
    patients: Inputs | None = None
    enrolment: Inputs | None = None

    def inputs(self) -> list[Input]:
        return [*listed(self.cohort), *listed(self.patients), *listed(self.enrolment)]

    def read(self, settings: Settings, ledger: Flow, needs_labels: bool = False) -> Cohort:
        with naming("the claims"):
            extract = gather(self.cohort, self.patients, self.enrolment, settings, ledger.scratch)
            return build_cohort(extract, settings.design, ledger, needs_labels=needs_labels)

    def read_for(
        self,
        trained: Settings,
        tokenizer: CodeTokenizer,
        options: Mapping[str, Any],
        scratch: Scratch,
        needs_labels: bool = False,
        fallback_index_date: dt.date | None = None,
    ) -> Cohort:
        """New patients, read as the model's own were. Follow-up rules apply only when labels are wanted."""
        asked = resolve({k: v for k, v in options.items() if k != "config"}, options.get("config"))
        if any(
            getattr(asked.design, n) != getattr(trained.design, n)
            for n in asked.design.model_fields_set & {*_FIXED_BY_TRAINING}
        ):
            raise InputError("The look-back, gap and excluded codes are the model's own. To change them, train again.")
        reading = Reading(**_inherited(trained.reading) | asked.reading.model_dump(exclude_unset=True))
        with naming("the claims"):
            extract = gather(
                self.cohort, self.patients, self.enrolment, Settings(reading=reading), scratch, asked.reading
            )
            extract.is_population = bool(trained.design.outcome)
            has_index, wanted = extract.gives("index_date"), asked.design
            if fallback_index_date and not has_index:
                wanted = wanted.model_copy(update={"index_date": fallback_index_date})
            design = _design(trained.design, wanted, has_index, needs_labels and not extract.gives("label"))
            cohort = build_cohort(
                extract, design, Flow(scratch), needs_labels=needs_labels, expected=tokenizer.icd_system
            )
        for step in cohort.flow:
            if step["lost"] and step["unit"] == "patients":
                log.warning("%s patients are left out: %s.", f"{step['count']:,}", step["step"])
        tokenizer.check(cohort)
        return cohort


def _inherited(reading: Reading) -> dict[str, Any]:
    # The model's vocabulary already says which ICD system to expect, and gives way to clear evidence.
    is_icd = system_name(reading.code_system or "") in DIAGNOSES
    return reading.model_dump(exclude=_NOT_INHERITED | ({"code_system"} if is_icd else set()))


def _design(trained: Design, asked: Design, has_index: bool, makes_labels: bool) -> Design:
    rules = (trained if makes_labels else trained.for_prediction()).model_dump(exclude={"split_by", "data_end"})
    if has_index or asked.index_date:
        rules |= {"index_codes": (), "index_date": None}
    wanted = asked.model_dump(include={"index_date", "data_end"}, exclude_unset=True)
    return Design(**rules | wanted)
