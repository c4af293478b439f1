package lychgate_test

import data.lychgate

call(method, path) := {"action": {"target": "github", "operation": method, "args": {"path": path}}}

test_a_repository_is_matched_by_its_whole_name if {
	count(lychgate.allow) == 1 with input as call("GET", "/repos/Acme/App/issues")
	count(lychgate.allow) == 0 with input as call("GET", "/repos/acme/app-secrets/issues")
}

test_the_list_is_in_the_data if {
	read := call("GET", "/repos/other/tool")
	count(lychgate.allow) == 0 with input as read
	count(lychgate.allow) == 1 with input as read with data.repositories as ["other/tool"]
}

test_only_a_merge_is_asked_about if {
	lychgate.ask == {"merges"} with input as call("PUT", "/repos/acme/app/pulls/7/merge")
	count(lychgate.ask) == 0 with input as call("PUT", "/repos/acme/app/collaborators/eve")
}
