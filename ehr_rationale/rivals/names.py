"""The rivals' keys, in the order in which they are shown."""

REGRESSION, RICH_REGRESSION, TREES, SCREEN = "regression", "rich_regression", "trees", "screen"
INCUMBENT, CODE_COUNT = "incumbent", "code_count"

NAMES = {
    REGRESSION: "Regression on codes",
    RICH_REGRESSION: "Regression on everything",
    TREES: "LightGBM on everything",
    SCREEN: "Scorecard on every fact",
    INCUMBENT: "The incumbent score",
    CODE_COUNT: "Number of codes alone",
}
IN_A_SENTENCE = {
    REGRESSION: "the regression on codes",
    RICH_REGRESSION: "the regression on everything",
    TREES: "LightGBM",
    SCREEN: "the scorecard on every fact",
    INCUMBENT: "the incumbent score",
    CODE_COUNT: "the number of codes alone",
}
# These give risks. The others only put patients in order.
IS_RISK = (REGRESSION, RICH_REGRESSION, TREES, SCREEN)
