"""Regression from a table and a formula."""
