"""What the methods, the engines and the gates do, for a reader who meets their names in a report."""

METHODS = {
    "add": "keeps every old token, and appends the new ones",
    "replace": "swaps the script's old tokens for new ones, which renumbers the ids",
    "expand": "appends the new tokens as literal strings, without merge rules",
}
ENGINES = {
    "baseline": "starts all new tokens from an average of the old ones",
    "subword": "starts each new token from the average of its pieces",
    "focus": "starts each new token from old tokens of similar meaning",
    "calibrated": "fits the new tokens to the frozen model",
}
GATES = {
    "budget_delivered": "All the new tokens that were asked for must be there",
    "min_token_reduction": "{name} must take enough fewer tokens",
    "max_target_bpb_ratio": "{name} must start close enough to the base",
    "max_retention_bpb_ratio": "{name} must be predicted about as well as before",
    "keep_ids": "Ids that have been trained on must keep their meaning",
    "min_gain_over_ready": "It must improve on the version that was `ready` before",
}
