"""The built-in networks as a torch module and a Stable-Baselines3 policy. Needs the train extra."""

from typing import Any

import numpy as np

from steal_pile_env import Layout
from steal_pile_env.utils import require_extra

from .architecture import BuiltinArchitecture, Weights
from .policy import NetworkPolicy
from .torch_backend import TensorFeatures, TorchBackend

with require_extra("train"):
    import torch
    from sb3_contrib.common.maskable.distributions import MaskableCategorical
    from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

__all__ = ["RankNetwork", "RankPolicy"]


class RankNetwork(torch.nn.Module):
    """An actor-critic network whose weights are shared across ranks.

    `torch.manual_seed` determines the initial weights.

    Args:
        layout: The layout of the observations, such as `env.layout`.
        width: The hidden layer width, from 8 to 512.
        architecture: "ranks", or "mlp" for a multilayer perceptron without weight sharing.

    Raises:
        ValueError: If `width` or `architecture` is invalid.
    """

    def __init__(self, layout: Layout, width: int = 32, architecture: str = "ranks") -> None:
        super().__init__()
        self.architecture = BuiltinArchitecture(
            layout.rules, architecture, width, layout.observation
        )
        seed = int(torch.randint(2**62, ()))
        for name, weight in sorted(
            self.architecture.init_weights(np.random.default_rng(seed)).items()
        ):
            layer_name, parameter_name = name.split(".")
            if not hasattr(self, layer_name):
                self.add_module(layer_name, torch.nn.Module())
            self.get_submodule(layer_name).register_parameter(
                parameter_name, torch.nn.Parameter(torch.tensor(weight))
            )
        self.layout = self.architecture.layout
        self.register_buffer("high", torch.tensor(layout.high), persistent=False)
        self._backend = TorchBackend(min(layout.rules.hand_size, layout.rules.num_ranks))

    def forward(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Compute the action logits and the state values.

        Args:
            observations: Unnormalized observations (..., layout.size), integer or floating point.

        Returns:
            Logits (..., ranks) and values (...), in the dtype of the weights. The logits of illegal
            actions are 0, so the caller must apply the action mask.

        Raises:
            ValueError: If the last axis of `observations` has the wrong size.
        """
        weights: dict[str, Any] = {**dict(self.named_parameters()), "high": self.high}
        batch_shape, rows = (
            observations.shape[:-1],
            observations.reshape(-1, observations.shape[-1]),
        )
        features = TensorFeatures(self.layout, rows, weights["value.bias"].dtype)
        logits, values = self.architecture.forward(weights, self._backend, features)
        return logits.reshape(*batch_shape, logits.shape[1]), values.reshape(batch_shape)


def create_module(policy: NetworkPolicy) -> torch.nn.Module:
    """Return the network of `policy` with a copy of its weights, in evaluation mode."""
    architecture: Any = policy.architecture
    if isinstance(architecture, BuiltinArchitecture):
        with torch.random.fork_rng([]):
            module = RankNetwork(architecture.layout, architecture.width, architecture.network_name)
    else:
        module = architecture.create_module()
    set_weights(module, policy.weights)
    return module.eval()


def get_weights(module: torch.nn.Module) -> Weights:
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


def set_weights(module: torch.nn.Module, weights: Weights) -> None:
    module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})


class _ModuleExtractor(torch.nn.Module):
    """Adapts a module that returns logits and values to the interface of SB3's `MlpExtractor`."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module  # saved models contain this name, as `mlp_extractor.module.*`

    def forward(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits, values = self.module(observations)
        return logits, values.reshape(-1, 1)

    def forward_actor(self, observations: torch.Tensor) -> torch.Tensor:
        return self.forward(observations)[0]

    def forward_critic(self, observations: torch.Tensor) -> torch.Tensor:
        return self.forward(observations)[1]


class ModulePolicy(MaskableActorCriticPolicy):
    """A MaskablePPO policy for any `module` that maps observations to logits and values."""

    def __init__(self, *args: Any, module: torch.nn.Module, **kwargs: Any) -> None:
        # In a list, because torch rejects assigning a submodule before `Module.__init__`.
        self._extractor_holder = [_ModuleExtractor(module)]
        super().__init__(*args, **kwargs)

    def _build(self, lr_schedule: Any) -> None:
        self.mlp_extractor = self._extractor_holder[0]  # type: ignore[assignment]
        self.action_net = self.value_net = torch.nn.Identity()  # type: ignore[assignment]
        optimizer_kwargs = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **optimizer_kwargs)

    def _get_action_dist_from_latent(self, latent_pi: torch.Tensor) -> Any:
        distribution: Any = self.action_dist
        distribution.distribution = MaskableCategorical(logits=latent_pi, validate_args=False)
        return distribution


class RankPolicy(ModulePolicy):
    """A MaskablePPO policy that uses `RankNetwork` as both actor and critic.

    Use it as `MaskablePPO(RankPolicy, env, policy_kwargs={"layout": env.layout})`. The environment
    must not normalize its observations.

    Args:
        *args: Passed to `MaskableActorCriticPolicy`.
        layout: The layout of the observations. Required.
        width: The hidden layer width, from 8 to 512.
        architecture: "ranks" or "mlp".
        **kwargs: Passed to `MaskableActorCriticPolicy`. `net_arch`, `activation_fn` and
            `ortho_init` have no effect.

    Raises:
        ValueError: If `layout` is missing or `width` is invalid.
    """

    def __init__(
        self,
        *args: Any,
        layout: Layout | None = None,
        width: int = 32,
        architecture: str = "ranks",
        **kwargs: Any,
    ) -> None:
        if layout is None:
            raise ValueError(
                'RankPolicy requires layout, got None: pass policy_kwargs={"layout": env.layout}'
            )
        super().__init__(*args, module=RankNetwork(layout, width, architecture), **kwargs)

    def extract_features(self, obs: Any, features_extractor: Any = None) -> Any:
        features: Any = super().extract_features(obs, features_extractor)
        if (features % 1).any():
            raise ValueError(
                "RankPolicy requires observations of integer card counts, got fractions: "
                "do not normalize them"
            )
        return features

    def _get_constructor_parameters(self) -> dict[str, Any]:
        architecture: Any = self._extractor_holder[0].module.architecture
        network_kwargs = {
            "layout": architecture.layout,
            "width": architecture.width,
            "architecture": architecture.network_name,
        }
        return super()._get_constructor_parameters() | network_kwargs
