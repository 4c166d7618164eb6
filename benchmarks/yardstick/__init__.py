"""Hundreds of unlike problems, on which a change to the choice of prior is measured."""
