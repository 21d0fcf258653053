"""`Run`: all that is saved of a trained model. How one is trained, written and read."""
