"""People's signatures: OpenSSH's, which `ssh-keygen` checks, and passkeys'."""

import functools
import hashlib
import json
import subprocess
import tempfile
from base64 import b64decode, b64encode, urlsafe_b64decode
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_der_public_key

from .values import require


@functools.lru_cache(maxsize=1024)
def signing_key(statement: str, signature: str) -> str:
    """The key that made a signature, as a statement would name it."""
    if signature.startswith("passkey "):
        return passkey(statement, signature)
    with tempfile.NamedTemporaryFile("w") as file:
        print(signature.strip(), file=file, flush=True)
        words = ["ssh-keygen", "-Y", "check-novalidate", "-n", "lychgate", "-s", file.name]
        checked = subprocess.run(words, input=statement.encode(), capture_output=True, check=False)
    require(checked.returncode == 0, "a signature is not of its statement")
    # After `SSHSIG` and a version comes the key, which starts with its type.
    key = first_string(b64decode("".join(signature.strip().splitlines()[1:-1]))[10:])
    return f"{first_string(key).decode()} {b64encode(key).decode()}"


def first_string(wire: bytes) -> bytes:
    return wire[4 : 4 + int.from_bytes(wire[:4], "big")]


def passkey(statement: str, signature: str) -> str:
    _, origin, *parts = signature.split(" ")
    der, device, client, proof = (urlsafe_b64decode(part + "==") for part in parts)
    key, signed = load_der_public_key(der), device + hashlib.sha256(client).digest()
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1":
        key.verify(proof, signed, ec.ECDSA(SHA256()))
    elif isinstance(key, rsa.RSAPublicKey):
        key.verify(proof, signed, padding.PKCS1v15(), SHA256())
    elif isinstance(key, ed25519.Ed25519PublicKey):
        key.verify(proof, signed)
    else:
        require(False, "a passkey is not ES256, Ed25519 or RS256")
    host, said = urlsplit(origin).hostname or "", json.loads(client)
    require(device[:32] == hashlib.sha256(host.encode()).digest(), "a passkey is another host's")
    require(device[32] & 5 == 5, "a passkey's user was not present and verified")
    challenge = hashlib.sha256(f"lychgate\n{statement}".encode()).digest()
    found = said["type"], said["origin"], urlsafe_b64decode(said["challenge"] + "==")
    require(found == ("webauthn.get", origin, challenge), "a passkey signed something else")
    require(not said.get("crossOrigin"), "a passkey signed in another origin's frame")
    return f"passkey {origin} {parts[0]}"
