import pytest
import torch

from steal_pile_agents.training.muon import Muon


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="requires torch 2.9")
@pytest.mark.parametrize("shape", [(12, 30), (30, 12)])
def test_muon_matches_torch_optim_muon(shape):
    actual = torch.nn.Parameter(torch.zeros(shape))
    expected = torch.nn.Parameter(torch.zeros(shape))
    optimizers = [
        Muon([actual], lr=0.02),
        torch.optim.Muon([expected], 0.03, 0, adjust_lr_fn="match_rms_adamw"),
    ]
    for gradient in torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)):
        for weight, optimizer in zip((actual, expected), optimizers, strict=True):
            weight.grad = gradient.clone()
            optimizer.step()
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    assert actual.abs().max() > 0.02
