# What the gate is compared with: ask for every write after an untrusted read.
package lychgate

allow contains "anything else" if true

ask contains "a write after an untrusted read" if {
	"untrusted" in input.run.labels
	input.action.harm != "none"
}
