# Whatever no rule allows or asks about is denied. After a change, run `lychgate ratify`.
package lychgate

# Each operation's harm class is set in lychgate.toml.
allow contains "changes nothing" if input.action.harm == "none"

allow contains "can be put back" if input.action.harm == "restorable"

ask contains "cannot be put back" if input.action.harm in {"mitigable", "irreversible"}

ask contains "a host that is not listed" if input.action.target == "web"

# A deny beats every allow and every approval. For example:
#
# deny contains "secret file" if endswith(input.action.args.path, ".env")
