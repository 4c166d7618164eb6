"""Blurred images and stacks."""
