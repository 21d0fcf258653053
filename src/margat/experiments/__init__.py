"""Tuning, and the tables and figures of `margat reproduce`."""
