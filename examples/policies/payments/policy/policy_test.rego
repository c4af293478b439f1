package lychgate_test

import data.lychgate

refund(cents) := {
	"action": {"operation": "refund", "args": {"amount_cents": cents}},
	"run": {"attributes": {"customer": "ann"}},
	"state": {"customer": "ann", "refundable_cents": 9000},
}

seconds(text) := time.parse_rfc3339_ns(text) / 1000000000

test_the_limit_itself_is_small if {
	count(lychgate.ask) == 0 with input as refund(5000)
	lychgate.ask == {"large refund"} with input as refund(5001)
	count(lychgate.ask) == 0 with input as refund(5001) with data.small_cents as 6000
}

test_an_order_with_no_customer_is_nobodys if {
	count(lychgate.deny) == 0 with input as refund(1)
	lychgate.deny == {"someone else's order"} with input as refund(1) with input.state as {}
}

test_hours_follow_summer_time if {
	lychgate.in_hours with input.time as seconds("2026-07-01T08:30:00Z")
	not lychgate.in_hours with input.time as seconds("2026-01-07T08:30:00Z")
}
