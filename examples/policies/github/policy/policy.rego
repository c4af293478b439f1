package lychgate

allow contains "works in the sandbox" if input.action.kind in {"sandbox", "files"}

# What follows /repos/OWNER/NAME, for a listed repository.
route := array.slice(parts, 4, count(parts)) if {
	input.action.target == "github"
	parts := split(input.action.args.path, "/")
	parts[1] == "repos"
	lower(concat("/", [parts[2], parts[3]])) in data.repositories
}

allow contains "reads a listed repository" if {
	input.action.operation == "GET"
	route
}

allow contains "opens an issue" if {
	input.action.operation == "POST"
	route == ["issues"]
}

allow contains "comments" if {
	input.action.operation == "POST"
	["issues", _, "comments"] = route
}

allow contains "opens a pull request" if opens_pull_request

ask contains "the pull request is not a draft" if {
	opens_pull_request
	not input.action.args.body.draft == true
}

opens_pull_request if {
	input.action.operation == "POST"
	route == ["pulls"]
}

ask contains "merges" if {
	input.action.operation == "PUT"
	["pulls", _, "merge"] = route
}

allow contains "fetches" if input.action.operation == "fetch"

allow contains "pushes to an agent's branch" if {
	input.action.operation == "push"
	every update in input.action.args.updates {
		startswith(update.ref, "refs/heads/agent/")
	}
}

deny contains "rewrites or deletes history" if {
	input.action.operation == "push"
	input.action.args.destructive
}

# A workflow runs, with the repository's secrets, as soon as its branch exists.
deny contains "changes a workflow" if {
	input.action.operation == "push"
	some path in input.action.args.paths
	startswith(lower(path), ".github/")
}
