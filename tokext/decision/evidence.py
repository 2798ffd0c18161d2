"""What continued pretraining has shown, which no run can measure for itself. docs/results.md has the experiment."""

TRIAL = "a trial on SmolLM2-135M"

RECOVERY = f"In {TRIAL}, a model that began 54% worse beat its base after 3.4 M tokens of pretraining."
CATCHING_UP = f"In {TRIAL}, `calibrated` led early, and `subword` caught up within one pass of pretraining."
SHORT_PROBE = "The probe is short, so it overstates an engine's lasting lead."
NO_PROBE = "These scores are from before any training, so they overstate an engine's lasting lead."
MULTIWORD = (
    f"In {TRIAL}, multiword tokens saved a further 12% of the tokens, "
    "and ended pretraining 4–6% worse in bits per byte."
)
