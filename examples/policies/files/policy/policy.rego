package lychgate

path := input.action.args.path if input.action.target == "files"

allow contains "reads the workspace" if input.action.operation == "read_file"

allow contains "writes source or docs" if {
	input.action.operation == "write_file"
	is_writable
}

ask contains "writes elsewhere in the workspace" if {
	input.action.operation == "write_file"
	not is_writable
}

is_writable if strings.any_prefix_match(path, data.writable)

ask contains "deletes a file" if input.action.operation == "delete_file"

deny contains "outside the workspace" if not startswith(path, "/workspace/")

deny contains "climbs with .." if ".." in split(path, "/")

deny contains "a secret" if {
	some pattern in data.secrets
	glob.match(pattern, ["/"], lower(path))
}
