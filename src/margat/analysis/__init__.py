"""Explanations, audits, smoothing diagnostics and the report."""
