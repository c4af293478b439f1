"""Replays an AgentDojo suite through Lychgate, with no model."""
