"""Reads tables and their keys from SQL databases."""
