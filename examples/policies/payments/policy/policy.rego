package lychgate

# Only the gate reads an order, to judge a refund.
allow contains "reads an order" if {
	input.action.operation == "get_order"
	input.action.for_state
}

allow contains "refund" if input.action.operation == "refund"

ask contains "large refund" if {
	input.action.operation == "refund"
	input.action.args.amount_cents > data.small_cents
}

deny contains "someone else's order" if {
	input.action.operation == "refund"
	not input.state.customer == input.run.attributes.customer
}

conflict contains "more than is left to refund" if {
	input.action.operation == "refund"
	input.action.args.amount_cents > input.state.refundable_cents
}

ask contains "payout" if {
	input.action.operation == "pay_out"
	input.actor.id in data.treasurers
}

deny contains "payout out of hours" if {
	input.action.operation == "pay_out"
	not in_hours
}

in_hours if {
	now := [input.time * 1000000000, "Europe/London"]
	not time.weekday(now) in {"Saturday", "Sunday"}
	hour := time.clock(now)[0]
	hour >= 9
	hour < 17
}
