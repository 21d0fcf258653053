"""The guesses that complete a schema. Each is applied at once by a step of `schemas`, so that the next can see it."""
