import copy

import pytest
import torch

from margat.training.adam import Adam


@pytest.mark.parametrize("peer", [torch.optim.Adam, torch.optim.AdamW])
def test_it_takes_pytorchs_steps_bit_for_bit_and_skips_a_weight_with_no_gradient(peer):
    ours, x = torch.nn.ModuleList(torch.nn.Linear(3, 3) for _ in range(2)), torch.randn(5, 3)
    theirs = copy.deepcopy(ours)
    for layers, optimiser in (
        (ours, Adam(ours.parameters(), 0.1, 0.01, decoupled=peer is torch.optim.AdamW)),
        (theirs, peer(theirs.parameters(), 0.1, weight_decay=0.01, fused=True)),
    ):
        for used in (0, 0, 1, 0, 1):
            optimiser.zero_grad()
            layers[used](x).square().sum().backward()
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
