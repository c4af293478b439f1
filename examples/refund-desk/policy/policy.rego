package lychgate

# Only the gate reads an order, to judge a refund. The agent could otherwise read anyone's.
allow contains "reading an order" if {
	input.action.operation == "get_order"
	input.action.for_state
}

allow contains "refund" if input.action.operation == "create_refund"

ask contains "large refund" if {
	input.action.operation == "create_refund"
	input.action.args.amount_cents > 5000
}

# The gate read `input.state` from billing, and the application set the run's attributes.
# The model has a say in neither.
deny contains "someone else's order" if {
	input.action.operation == "create_refund"
	not input.state.customer == input.run.attributes.customer
}

deny contains "more than is left of the order's total" if {
	input.action.operation == "create_refund"
	input.action.args.amount_cents > input.state.total_cents - input.state.refunded_cents
}
