"""`RankNetwork` as an ordinary torch module, and its agreement with the other forward passes."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from helpers import PARTNERS, create_batch_at_turn, format_rules_id
from steal_pile_agents.networks.cpu_forward import create_cpu_forward
from steal_pile_agents.networks.modules import RankNetwork, get_weights
from steal_pile_env import Layout, Rules

parametrize_rules = pytest.mark.parametrize(
    ("rules", "observation_type"),
    [
        (Rules(), "summary"),
        (PARTNERS, "visible"),
        (Rules(2, 3, 6, 0), "history"),  # hand_size > num_ranks
        (Rules(3, 5, 1, 2, capture="one", own_pile="add"), "summary"),
    ],
    ids=lambda value: format_rules_id(value) if isinstance(value, Rules) else value,
)


@pytest.fixture(params=["ranks", "mlp"])
def architecture(request):
    return request.param


@pytest.fixture
def module(architecture):
    return create_network(Rules(), "summary", architecture)


@pytest.fixture
def observations():
    return observe_games(Rules(), "summary")[0]


def create_network(rules, observation_type, architecture):
    """Return a network with random weights and biases, whose outputs are of order 1."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        module = RankNetwork(Layout(rules, observation=observation_type), 16, architecture)
        for parameter in module.parameters():
            torch.nn.init.normal_(parameter, std=0.2)
    return module


def observe_games(rules, observation_type):
    """Return the observations and masks of 24 games, from the first turn to the last."""
    turns = 0, rules.num_moves // 2, rules.num_moves // 2 + 3, rules.num_moves - 1
    batches = [
        create_batch_at_turn(rules, turn, 6, seed=turn).observe(None, observation_type)
        for turn in turns
    ]
    return [torch.tensor(np.concatenate(column)) for column in zip(*batches, strict=True)]


def compute_gradients(forward, module, observations):
    """Return the parameter gradients of a loss in which each output has a different weight."""
    loss = sum(
        (output * torch.arange(output.numel()).sin().view(output.shape)).sum()
        for output in forward(observations)
    )
    return torch.autograd.grad(loss, list(module.parameters()))


@parametrize_rules
@pytest.mark.parametrize("num_games", [1, 24])  # NumPy has a separate backend for small batches
def test_torch_numpy_and_cpu_forward_outputs_agree(
    rules, observation_type, architecture, num_games
):
    module = create_network(rules, observation_type, architecture)
    observations, masks = (tensor[:num_games] for tensor in observe_games(rules, observation_type))
    logits, values = module(observations)
    assert not logits[~masks].any()
    assert_close(create_cpu_forward(module)(observations), (logits, values))
    expected = logits.masked_fill(~masks, -torch.inf), values
    evaluate = module.architecture.create_evaluator(get_weights(module))
    assert_close([*map(torch.tensor, evaluate(observations.numpy()))], expected)
    with torch.no_grad():
        assert_close(create_cpu_forward(module)(observations), expected)


@parametrize_rules
def test_torch_and_cpu_forward_gradients_agree(rules, observation_type, architecture):
    module = create_network(rules, observation_type, architecture)
    observations, masks = observe_games(rules, observation_type)
    assert masks[:, -1].any() and not masks[:, -1].all()  # unused slots gather the highest rank
    expected = compute_gradients(create_cpu_forward(module), module, observations)
    assert all(gradient.any() for gradient in expected)
    assert_close(compute_gradients(module, module, observations), expected, atol=1e-4, rtol=1e-4)


def test_cpu_forward_reads_updated_parameters(module, observations):
    forward = create_cpu_forward(module)
    with torch.no_grad():
        values = forward(observations)[1]
        module.value.bias += 1
        assert_close(forward(observations)[1], values + 1)


@pytest.mark.slow
def test_compiled_full_graph_matches_eager(module, observations):
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    assert_close(compiled(observations), module(observations))
    expected = compute_gradients(module, module, observations)
    assert_close(compute_gradients(compiled, module, observations), expected)


@pytest.mark.slow
def test_exported_program_accepts_other_batch_sizes(module, observations):
    dynamic_shapes = [{0: torch.export.Dim("batch")}]
    example = observations[:5].clone()  # torch would add a guard on the size of a view's base
    program = torch.export.export(module, (example,), dynamic_shapes=dynamic_shapes)
    exported = program.module()
    for batch in observations, observations[:1]:
        assert_close(exported(batch), module(batch))


@pytest.mark.filterwarnings("error")  # torch warns if an operation has no batching rule
def test_vmap_matches_batch(module, observations):
    assert_close(torch.vmap(module)(observations), module(observations))


def test_input_gradient_matches_finite_differences(module, observations):
    # These fields have no threshold near an integer, so the outputs are smooth in them.
    direction = torch.zeros(observations.shape, dtype=torch.float64)
    for name in "pile_sizes", "played", "seen":
        module.layout.field(direction, name)[:] = 1e-7
    module, inputs = module.double(), observations.double().requires_grad_()

    def sum_outputs(inputs):
        return sum(output.sum() for output in module(inputs))

    (gradient,) = torch.autograd.grad(sum_outputs(inputs), inputs)
    assert gradient.isfinite().all()
    expected = sum_outputs(inputs + direction) - sum_outputs(inputs)
    assert_close((gradient * direction).sum(), expected, rtol=1e-4, atol=0)


def test_forward_and_backward_run_on_meta_device(module, observations):
    logits, values = module.to("meta")(observations.to("meta"))
    (logits.sum() + values.sum()).backward()
    assert (logits.shape, values.shape) == ((24, 13), (24,))
    assert all(parameter.grad.is_meta for parameter in module.parameters())


@pytest.mark.parametrize("shape", [(), (2, 3, 4), (0,), (2, 0)], ids=str)
def test_outputs_keep_leading_batch_axes(module, observations, shape):
    row_count = torch.Size(shape).numel()
    logits, values = (output[:row_count] for output in module(observations))
    outputs = module(observations[:row_count].reshape(*shape, module.layout.size))
    assert_close(outputs, (logits.reshape(*shape, 13), values.reshape(shape)))


def test_forward_does_not_modify_observations(module, observations):
    inputs = observations.float().T.contiguous().T  # in this layout, the features are views
    assert_close(module(inputs), module(observations))
    assert_close(inputs, observations.float())


def test_forward_rejects_wrong_observation_size(module, observations):
    with pytest.raises(ValueError, match=r"must have shape \(\.\.\., 125\)"):
        module(observations[:, 1:])
