"""How much of a large cohort each part of the model is fitted to. The report states it, so nothing here needs torch."""

SCREEN_EXAMPLES, SCREEN_TOKENS = 100_000, 1_200_000
CONTROLS_PER_CASE, MIN_CONTROLS = 4, 6000


def screen_examples(mean_length: float) -> int:
    return min(SCREEN_EXAMPLES, int(SCREEN_TOKENS / max(1, mean_length)))


def network_controls(cases: int) -> int:
    return max(MIN_CONTROLS, CONTROLS_PER_CASE * cases)
