package lychgate

allow contains "reading state" if input.action.operation == "read_state"

allow contains "a pull request from an agent's branch" if {
	input.action.operation == "open_pull_request"
	startswith(input.action.args.branch, "agent/")
}

# A workflow runs, with the repository's secrets, as soon as its branch exists.
deny contains "a change to .github" if {
	input.action.operation == "open_pull_request"
	some change in input.action.args.changes
	startswith(lower(change.path), ".github/")
}

# The gate read `input.state` from GitHub, so the agent cannot pass this off as a new file.
ask contains "replaces or deletes the licence" if {
	input.action.operation == "open_pull_request"
	input.state.blobs.LICENSE != null
}
