"""`NodeClassifier`, and the saved format."""

from margat.classifier.estimator import NodeClassifier

__all__ = ["NodeClassifier"]
