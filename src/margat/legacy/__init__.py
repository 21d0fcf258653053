"""Turns what earlier releases saved into today's form. Only the code that loads such things imports it."""
