"""Analyses over many executions: check, compare and sweep."""
