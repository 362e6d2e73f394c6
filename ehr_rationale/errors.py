"""The errors a user can put right. Each message names the cause and the remedy."""


class EhrRatError(Exception):
    """Base of every error that the command line shows without a traceback."""


class InputError(EhrRatError):
    """A file, column, value or setting cannot be used as given."""


class LeakError(EhrRatError):
    """The cohort gives its own labels away."""


class RunError(EhrRatError):
    """A run is missing, unfinished, damaged, in use or of a newer format."""


class TrainingError(EhrRatError):
    """Training cannot produce a usable model."""
