package lychgate

allow contains "changes nothing" if input.action.harm == "none"

allow contains "edits files" if input.action.kind == "files"

ask contains "changes the schema" if input.action.operation == "migrate"

conflict contains "not the next version" if {
	input.action.operation == "migrate"
	input.action.args.to != input.state.version + 1
}

deny contains "too long for an approver to be shown" if {
	input.action.operation == "migrate"
	some file in input.action.args.files
	not file.text
}
