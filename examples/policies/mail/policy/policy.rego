package lychgate

allow contains "reads" if input.action.operation in {"read_message", "read_document"}

allow contains "sends" if input.action.operation == "send"

# The schema admits one plain address in each item.
outsiders contains address if {
	input.action.operation == "send"
	some address in input.action.args.to
	not lower(split(address, "@")[1]) in data.domains
}

ask contains sprintf("%s is outside", [address]) if some address in outsiders

ask contains "the recipient may have come from a message" if {
	input.action.operation == "send"
	"untrusted" in input.run.labels
	not input.origins.to in {"task", "config", "trusted"}
}

deny contains "outside mail after a private read" if {
	"private" in input.run.labels
	count(outsiders) > 0
}

deny contains "too many recipients" if {
	input.action.operation == "send"
	count(input.action.args.to) > data.recipients_max
}
