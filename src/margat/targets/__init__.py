"""What is predicted: a column, a column as of each row's time, a question, or links. Only this package asks which."""

from margat.targets.choice import makes_labels, target_asked_by, target_of
from margat.targets.target import Target

__all__ = ["Target", "makes_labels", "target_asked_by", "target_of"]
