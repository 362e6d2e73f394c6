"""The names of the files and folders in a run."""

# The run's manifest, and what stands in for it while training is under way.
FINISHED, STARTED = "run.json", "started.json"
MODEL, COHORT = "model", "cohort"
SUMMARY, PREDICTIONS = "summary.json", "predictions.parquet"
BASELINES, REGRESSION = "baselines.parquet", "regression.parquet"
LOST_ROWS, DOCUMENTS = "lost_rows.csv", "documents.parquet"

# In MODEL, which has a manifest of its own so that it can be copied alone.
MANIFEST, VOCABULARY, PROFILE, CONFIRMED = "model.json", "vocabulary.parquet", "profile.json", "confirmed.json"
WEIGHTS, SCORECARD = "weights.safetensors", "scorecard.json"
