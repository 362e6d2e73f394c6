"""The files that were given, for the layouts to choose from."""

from dataclasses import dataclass, field

from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.files import File
from ehr_rationale.reading.sources.tables import Table, open_table
from ehr_rationale.settings.reading import Reading


@dataclass
class Delivery:
    reading: Reading
    scratch: Scratch
    files: list[File]  # of the cohort, less those that a layout has taken
    patients: list[File] = field(default_factory=list)
    enrolment: list[File] = field(default_factory=list)
    sets_index: bool = False  # the study makes its own index dates, so no table need give them
    opened: dict[File, Table] = field(default_factory=dict)

    def table(self, file: File) -> Table:
        if file not in self.opened:
            self.opened[file] = open_table(file, self.reading, self.scratch)
        return self.opened[file]

    def named(self, *stems: str) -> list[File]:
        return [file for file in self.files if file.stem in stems]

    def beside(self, stem: str) -> File | None:
        """The table of this name: one that was given, or else one that lies next to a file that was."""
        one_a_folder = {file.path.parent: file for file in self.files if file.is_named and file.frame is None}
        neighbours = [neighbour for file in one_a_folder.values() for neighbour in file.neighbours()]
        return next((file for file in (*self.files, *neighbours) if file.stem == stem and file.is_table), None)

    def take(self, taken: list[File]) -> None:
        for files in (self.files, self.patients, self.enrolment):
            files[:] = [file for file in files if file not in taken]
