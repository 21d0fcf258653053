"""The tables and figures of `margat reproduce`."""
