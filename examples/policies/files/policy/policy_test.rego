package lychgate_test

import data.lychgate

call(operation, path) := {"action": {"target": "files", "operation": operation, "args": {"path": path}}}

test_secrets_are_denied_at_any_depth if {
	every path in ["/workspace/.env", "/workspace/a/.env.local", "/workspace/TLS.PEM", "/workspace/.ssh/config"] {
		lychgate.deny == {"a secret"} with input as call("read_file", path)
	}
}

test_a_name_that_resembles_a_secret_is_not if {
	count(lychgate.deny) == 0 with input as call("read_file", "/workspace/src/env.key.ts")
}

test_the_writable_folders_are_in_the_data if {
	write := call("write_file", "/workspace/tests/a.py")
	count(lychgate.allow) == 0 with input as write
	count(lychgate.allow) == 1 with input as write with data.writable as ["/workspace/tests/"]
}
