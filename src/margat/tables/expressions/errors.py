"""What is wrong with an expression. Catching it loads no parser of SQL."""

from margat.errors import MargatError


class ExpressionError(MargatError):
    """Its message is the end of a sentence about the expression. Those that are `mended` may work in its place."""

    def __init__(self, problem: str, *mended: str) -> None:
        super().__init__(problem)
        self.mended = mended
