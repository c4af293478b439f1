package lychgate

allow contains "small" if {
	input.action.operation == "refund"
	input.action.args.amount <= data.limit
}

deny contains "frozen" if data.facts.frozen
