"""Column encoders, scaling, edge evidence, and labels as inputs."""
