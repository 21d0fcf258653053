"""The forms of a graph that the kernels walk."""
