"""Which training settings have no effect on a given model, and why."""

from collections.abc import Iterable, Iterator

from ehr_rationale.settings.training import GROUPS, NO_ENCODER, Training

_OWN_GROUPS = {
    "necessity": set(),
    "equation3": {"bottleneck", "causal_term"},
    "bounded": {"bottleneck", "causal_term"},
    "vib": {"bottleneck"},
    "expred": {"expred"},
    "full": set(),
}


def _idle(training: Training, text: bool) -> Iterator[tuple[Iterable[str], str]]:
    method = f"--objective {training.objective}" if training.method == "causal" else f"--method {training.method}"
    for group in set().union(*_OWN_GROUPS.values()) - _OWN_GROUPS[training.recipe]:
        yield GROUPS[group].model_fields, f"{method} does not use it"
    if training.method != "causal":
        yield ["objective"], "it belongs to --method causal"
    if training.method == "full":
        yield ["budget"], "--method full selects nothing"
    if training.recipe in ("necessity", "full"):
        yield ["mark_weight"], f"{method} does not use it"
    if training.recipe != "necessity":
        yield ["code_price"], f"{method} does not use it"
    if training.network.encoder == NO_ENCODER:
        network = {*GROUPS["network"].model_fields, *GROUPS["optimiser"].model_fields}
        yield network - {"encoder", "window"}, "--encoder none trains no network"
    elif training.network.encoder:
        yield ["width", "layers"], "the pretrained encoder has its own size"
    else:
        yield ["pretrained_learning_rate"], "there is no pretrained --encoder"
    if text:
        yield (
            [*GROUPS["facts"].model_fields, "prevalence", "concepts", "outcome_name", "allow_leak"],
            "it is for claims, not text",
        )
    else:
        yield GROUPS["text"].model_fields, "it is for text, not claims"
    if not text and training.preset == "queries":
        yield ["preset"], "it is for text, not claims"
    if training.method == "expred" and not training.expred.has_explainer:
        yield ["mark_weight"], "no explainer is trained"
    if text and training.text.rationale_unit == "sentence":
        yield ["window"], "sentences are read in windows of sentence_window"
    if text and training.text.rationale_unit == "word":
        yield ["shortlist", "matcher", "sentence_window"], "words are selected, not sentences"
    if text and training.method != "expred":
        yield ["shortlist", "matcher"], "it belongs to --method expred"


def idle_settings(training: Training, text: bool) -> dict[str, str]:
    return {name: reason for names, reason in _idle(training, text) for name in names}
