"""Changes an export, then hashes and signs it again with the keys of a temporary project."""

import copy
import hashlib
import json
import textwrap
from base64 import b64decode, b64encode

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_ssh_private_key,
)

from verifier.export import tree_hash


def text(value, **how):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, **how).encode()


def wire(*parts):
    return b"".join(len(part).to_bytes(4, "big") + part for part in parts)


def event(line):
    (body,) = line["record"]["event"].values()
    return body


def places(value, path=()):
    """The path of each value inside, with the value."""
    inside = (
        value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()
    )
    for key, item in inside:
        yield (*path, key), item
        yield from places(item, (*path, key))


class Forger:
    def __init__(self, p, export):
        self.header, *self.lines = map(json.loads, export.splitlines())
        self.root = self.header["checkpoint"].split()[0].removeprefix("lychgate/")
        files = {file.stem: file.with_suffix("") for file in p.scratch.glob("*.pub")}
        files["founder"] = p.home / "keys/person"
        self.people = {
            name: load_ssh_private_key(f.read_bytes(), None) for name, f in files.items()
        }
        seeds = {file.name: file.read_text() for file in p.home.glob("ledgers/*/gate-keys/*")}
        self.gates = {
            k: Ed25519PrivateKey.from_private_bytes(bytes.fromhex(s)) for k, s in seeds.items()
        }
        for body in map(event, self.lines):
            if "signatures" in body:
                body["signatures"] = list(map(self.signer, body["signatures"]))

    def signer(self, signature):
        """Signatures are held as their signers' names, where this has the key."""
        blob = b64decode("".join(signature.splitlines()[1:-1]))
        owners = (
            n for n, key in self.people.items() if key.public_key().public_bytes_raw() in blob
        )
        return next(owners, signature)

    def signature(self, name, statement):
        if name not in self.people:
            return name(statement) if callable(name) else name
        key, terms = self.people[name], wire(b"lychgate", b"", b"sha512")
        proof = key.sign(b"SSHSIG" + terms + wire(hashlib.sha512(statement).digest()))
        public = wire(b"ssh-ed25519", key.public_key().public_bytes_raw())
        blob = b"SSHSIG\0\0\0\1" + wire(public) + terms + wire(wire(b"ssh-ed25519", proof))
        body = "\n".join(textwrap.wrap(b64encode(blob).decode(), 70))
        return f"-----BEGIN SSH SIGNATURE-----\n{body}\n-----END SSH SIGNATURE-----\n"

    def copy(self, last=None):
        return copy.deepcopy(self.lines[: None if last is None else last + 1])

    def public(self, name):
        """Someone's key, which is made on first use."""
        key = self.people.setdefault(name, Ed25519PrivateKey.generate()).public_key()
        return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()

    def act(self, lines, by, act, after=0, **fields):
        """The lines, and then an act that `by` signs, `after` so many milliseconds."""
        time = lines[-1]["record"]["time"]
        time = time | {"ms": time["ms"] + after}
        fields |= {"act": act, "ledger": self.root, "issued_at": time["ms"]}
        body = {"statement": {"nonce": f"{len(lines):032x}"} | fields, "signatures": by}
        record = {"id": len(lines), "time": time, "governance": None, "event": {"act": body}}
        return copy.deepcopy([*lines, {"record": record}])

    def seal(self, lines, **header):
        """The export of these lines, with each link, digest and signature made good."""
        leaves, chain, gate = [], None, None
        for line in lines:
            record, body = line["record"], event(line)
            statement = body.get("statement", {})
            if chain and not line.pop("keeps_its_link", False):
                record["governance"] = chain
            if "payload" in line:
                record["payload"] = hashlib.sha256(text(line["payload"])).hexdigest()
            for link in (*body.values(), *statement.values()):
                if (
                    type(link) is dict
                    and "hash" in link
                    and link.get("id", -1) in range(len(leaves))
                ):
                    link["hash"] = leaves[link["id"]].hex()
            if "signatures" in body and statement:
                signed = text(statement, sort_keys=True)
                body["statement"] = json.loads(signed)
                body["signatures"] = [self.signature(name, signed) for name in body["signatures"]]
            keys = statement.get("keys") or [statement.get("gate")]
            gate = keys[0] if keys[0] in self.gates else gate
            leaves.append(hashlib.sha256(b"\0" + text(record)).digest())
            is_off_chain = statement.get("act") in ("approve", "reject", "resolve")
            if "alarm" in record["event"] or statement and not is_off_chain:
                chain = {"id": len(leaves) - 1, "hash": leaves[-1].hex()}
        name = f"lychgate/{leaves[0].hex()}"
        note = f"{name}\n{len(leaves)}\n{b64encode(tree_hash(leaves)).decode()}\n"
        hint = hashlib.sha256(f"{name}\n\1".encode() + bytes.fromhex(gate)).digest()[:4]
        mark = b64encode(hint + self.gates[gate].sign(note.encode())).decode()
        header |= {"checkpoint": f"{note}\n— {name} {mark}\n", "records": len(lines)}
        return b"".join(text(line) + b"\n" for line in [self.header | header, *lines])

    def sweep(self, random):
        """Endless exports that differ in one field of one record, with an account of it."""
        fields, seen = {}, {}
        for id, line in enumerate(self.lines[1:], 1):
            kind = event(line).get("statement", {}).get("act") or next(
                iter(line["record"]["event"])
            )
            for path, value in places(line):
                if is_open_to_change(path):
                    sort = (kind, *("*" if type(key) is int else key for key in path))
                    fields.setdefault(sort, []).append((id, path))
                    seen.setdefault(sort, []).append(value)
        while True:
            # Each sort of field is as likely as any other, however few records have it.
            sort = random.choice(list(fields))
            id, path = random.choice(fields[sort])
            lines = self.copy(random.choice([id, id, id + 10]))
            holder = lines[id]
            for key in path[:-1]:
                holder = holder[key]
            old = holder[path[-1]]
            others = [value for value in seen[sort] if value != old]
            if "signatures" in path[-2:-1]:
                others = list(self.people)
            choices = [None, *random.sample(others, min(3, len(others)))]
            if type(old) is int:
                choices += [old + 1, max(0, old - 1), old + 86_400_000]
            elif type(old) is str and old:
                choices.append(old[:-1] + ("0" if old[-1] != "0" else "1"))
            elif type(old) is dict:
                pairs = (pair for other in others if type(other) is dict for pair in other.items())
                lacking = [{key: value} for key, value in pairs if key not in old]
                choices = [None, *(old | more for more in lacking)]
            new = copy.deepcopy(random.choice(choices))
            if new is None:
                del holder[path[-1]]
            else:
                holder[path[-1]] = new
            if type(old) is dict and new:
                old, new = "+", {key: new[key] for key in new if key not in old}
            yield (sort, id, len(lines), old, new), self.seal(lines)


def is_open_to_change(path):
    """Links and digests are made good by `seal`, and a ratifier may sign any charter."""
    is_inside = path[0] == "payload" or path[1:2] == ("time",) or len(path) > 3
    return is_inside and "hash" not in path and "charter" not in path
