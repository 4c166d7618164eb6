"""Kinds that stand for no one scanner."""
