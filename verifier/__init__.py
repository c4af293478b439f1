"""A second verifier of exports, which shares no code with the first. See `docs/evidence.md`."""
