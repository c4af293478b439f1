package lychgate

amount := input.action.args.amount_cents

allow contains "small refund" if amount <= 5000

ask contains "large refund" if amount > 5000

deny contains "above the ceiling" if amount > 50000
