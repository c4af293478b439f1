# Each name says how the test ends. `opa test` agrees on those that pass or fail.
package lychgate_test

import data.lychgate

refund(amount) := {"action": {"operation": "refund", "args": {"amount": amount}}}

test_pass_input if lychgate.allow == {"small"} with input as refund(100)

test_fail_input if {
	lychgate.allow["small"] with input as refund(100)
	lychgate.allow["small"] with input as refund(101)
}

test_pass_data if "small" in lychgate.allow with input as refund(101) with data.limit as 101

test_fail_data if "small" in lychgate.allow with input as refund(100) with data.limit as 99

test_pass_facts if lychgate.deny["frozen"] with input as refund(1) with data.facts.frozen as true

test_pass_part_of_the_input if count(lychgate.allow) == 1 with input.action as refund(1).action

test_pass_no_input if count(lychgate.allow) == 0

test_pass_with_ends_with_its_statement if {
	some reason in lychgate.allow with input as refund(1)
	print(reason, input.action)
	reason == "small"
	count(lychgate.allow) == 0
}

test_fail_iteration if {
	lychgate.allow[_] == "small" with input as refund(101)
}

test_pass_every if {
	every amount in [1, 100] {
		lychgate.allow["small"] with input as refund(amount)
	}
}

test_fail_every if {
	every amount in [1, 101] {
		lychgate.allow["small"] with input as refund(amount)
	}
}

test_pass_negation if not lychgate.allow["small"] with input as refund(101)

test_fail_not_true := 5

test_twice if true

test_twice if false

test_pass_whole_input if object.get(input, "a", 1) == 1 with input as {}

test_not_run_whole_input if object.get(input, "a", 1) == 1

test_not_run_with_a_rule if lychgate.allow["x"] with lychgate.allow as {"x"}

test_not_run_clock if time.now_ns() > 0

test_not_run_table[name] if some name in ["a"]

todo_test_not_run if true

test_error_order if count(lychgate.allow) == 1 with input as refund(null)
