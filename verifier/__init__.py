"""A second verifier of Lychgate's exports, written from `docs/evidence.md` and not from its code."""
