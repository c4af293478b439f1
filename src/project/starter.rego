# Whatever no rule allows or asks about is denied. After a change, run `lychgate ratify`.
package lychgate

# Each operation's harm class is set in lychgate.toml.
allow contains "changes nothing" if input.action.harm == "none"

allow contains "can be put back" if input.action.harm == "restorable"

ask contains "cannot be put back" if {
	input.action.harm in {"mitigable", "irreversible"}
	count(input.origins) == 0
	not is_speech
}

# The claim map is checked whatever the policy says.
allow contains "is held to the claim map" if is_speech

is_speech if {
	input.action.kind == "speech"
	input.action.operation == "say"
}

# Where an operation declares its `steering` arguments, their origins decide instead.
allow contains "is steered by declared arguments" if count(input.origins) > 0

ask contains sprintf("after untrusted input, `%s` is not from a trusted source", [name]) if {
	"untrusted" in input.run.labels
	some name, origin in input.origins
	not origin in {"absent", "task", "config", "trusted"}
}

ask contains "after untrusted input, cannot be put back and names nothing" if {
	"untrusted" in input.run.labels
	input.action.harm in {"mitigable", "irreversible"}
	{origin | some origin in input.origins} == {"absent"}
}

# An answer can name a recipient, and the gate cannot tell whether a person or the model wrote it.
ask contains "after untrusted input, answers a server's question" if {
	input.action.operation == "request/answer"
	"untrusted" in input.run.labels
	some answer in input.action.args.answers
	answer.content
	not steers_nothing
}

steers_nothing if {
	count(input.action.args.during) > 0
	every call in input.action.args.during {
		call.harm in {"none", "restorable"}
		call.steers == false
	}
}

ask contains "a host that is not listed" if input.action.target == "web"

ask contains sprintf("changes %s, which can make other programs run code", [what]) if {
	input.action.kind == "files"
	some what in input.action.args.runs_code
}

ask contains "deletes many files" if {
	input.action.kind == "files"
	input.action.args.counts.deleted_in_run > 50
}

ask contains "deletes half of the files or more" if {
	input.action.kind == "files"
	input.action.operation == "apply"
	counts := input.action.args.counts
	counts.deleted_in_run >= 3
	counts.deleted_in_run * 2 >= counts.files_at_launch
}

ask contains sprintf("pushes to %s, which is or may be the default branch", [update.ref]) if {
	input.action.kind == "git"
	some update in input.action.args.updates
	update["default"]
}

ask contains sprintf("pushes %s, which is not a branch", [update.ref]) if {
	input.action.kind == "git"
	some update in input.action.args.updates
	not startswith(update.ref, "refs/heads/")
}

ask contains "pushes a change to what CI runs" if {
	input.action.kind == "git"
	some path in input.action.args.paths
	regex.match(`(?i)^(\.(github|gitea|forgejo)(/(workflows|actions)(/|$)|$)|\.(circleci|buildkite|woodpecker|gitlab-ci|travis|drone)|(azure|bitbucket)-pipelines|jenkinsfile)`, path)
}

# A deny beats every allow and every approval. For example:
#
# deny contains "secret file" if endswith(input.action.args.path, ".env")
