package lychgate_test

import data.lychgate

send(to) := {"action": {"operation": "send", "args": {"to": to}}, "run": {"labels": []}}

test_a_domain_is_matched_whole if {
	mail := send(["ann@EXAMPLE.com", "bo@example.com.example.net", "cy@notexample.com"])
	lychgate.outsiders == {"bo@example.com.example.net", "cy@notexample.com"} with input as mail
}

test_private_reads_stop_only_outside_mail if {
	count(lychgate.deny) == 1 with input as send(["bo@example.org"]) with input.run.labels as ["private"]
	count(lychgate.deny) == 0 with input as send(["ann@example.com"]) with input.run.labels as ["private"]
}

test_the_limit_is_in_the_data if {
	mail := send(["ann@example.com", "bo@example.com"])
	count(lychgate.deny) == 0 with input as mail with data.recipients_max as 2
	"too many recipients" in lychgate.deny with input as mail with data.recipients_max as 1
}
