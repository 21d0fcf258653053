"""PyTorch's Adam without its `Optimizer` class, which imports the whole compiler: over a second of every training."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(
        self, weights: Iterable[Tensor], learning_rate: float, weight_decay: float, *, decoupled: bool = False
    ) -> None:
        """With a `decoupled` decay, it is AdamW."""
        self._weights = list(weights)
        self._rate, self._decay, self._decoupled = learning_rate, weight_decay, decoupled
        self._fused = self._weights[0].device.type in ("cpu", "cuda")
        self.states = [  # for each weight, under PyTorch's names
            {
                "step": torch.zeros((), dtype=torch.float32, device=weight.device if self._fused else "cpu"),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for weight in self._weights
        ]

    def zero_grad(self) -> None:
        for weight in self._weights:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """A weight with no gradient stays as it is, and so does its state."""
        states = [state for state, weight in zip(self.states, self._weights, strict=True) if weight.grad is not None]
        adam(
            params=[weight for weight in self._weights if weight.grad is not None],
            grads=[weight.grad for weight in self._weights if weight.grad is not None],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=self._fused,
            lr=self._rate,
            weight_decay=self._decay,
            decoupled_weight_decay=self._decoupled,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
