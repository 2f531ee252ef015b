"""The built-in architectures. One forward pass runs on torch and on NumPy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from steal_pile_env import Layout, Rules
from steal_pile_env.game import layout_of
from steal_pile_env.utils import Array, validate_option

from ..policies.features import Features
from .inputs import list_game_inputs, list_rank_inputs
from .numpy_backend import BufferedNumpyBackend, NumpyBackend

ARCHITECTURE_NAMES = ("ranks", "mlp")
WIDTH_RANGE = range(8, 513)
type Weights = dict[str, Array]
type Evaluator = Callable[[Array], tuple[Array, Array]]
"""Maps observations to logits (games, ranks), -inf at illegal actions, and values (games,)."""
_CHUNK_SIZE = 1024  # observations per forward pass, so that the activations fit in the CPU cache
_SMALL_BATCH_SIZE = 4  # up to this many observations, call overhead exceeds the arithmetic


class Backend(Protocol):
    """The operations that differ between NumPy and torch.

    A hand has few ranks, so only those are scored. `find_moves` lists them for all games of `hand`
    (ranks, games), and the other methods convert to and from one row for each such move.
    """

    def stack(self, rows: list[Any]) -> Any: ...
    def apply_linear(self, inputs: Any, weight: Any, bias: Any) -> Any: ...
    def apply_relu(self, inputs: Any) -> Any: ...
    def find_moves(self, hand: Any) -> Any: ...
    def gather_moves(self, values: Any, moves: Any) -> Any: ...
    def add_game_context(self, move_rows: Any, game_rows: Any, moves: Any) -> Any: ...
    def scatter_moves(self, move_logits: Any, moves: Any, hand: Any) -> Any: ...


@dataclass(frozen=True)
class BuiltinArchitecture:
    """A built-in network's structure, without weights.

    `network_name="ranks"` is permutation-equivariant over ranks: it embeds each rank, sum-pools the
    embeddings into a summary vector, and scores each legal rank from its inputs and that summary.
    `network_name="mlp"` is a multilayer perceptron, as a baseline.
    """

    rules: Rules
    network_name: str = "ranks"
    width: int = 64
    observation: str = "summary"

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "network_name", validate_option("network", self.network_name, ARCHITECTURE_NAMES)
        )
        object.__setattr__(self, "width", validate_option("width", self.width, WIDTH_RANGE))
        object.__setattr__(self, "observation", self.layout.observation)

    @property
    def layout(self) -> Layout:
        return layout_of(self.rules, self.observation)

    def get_weight_shapes(self) -> dict[str, tuple[int, ...]]:
        dummy_features = Features(self.rules, np.zeros((1, self.layout.size)), self.observation)
        width, summary_width = self.width, 2 * self.width
        biased_layers = {"summary": (summary_width, summary_width), "value": (1, summary_width)}
        unbiased_layers = {}
        if self.network_name == "mlp":
            biased_layers |= {
                "game": (summary_width, dummy_features.layout.size),
                "score": (self.rules.num_ranks, summary_width),
            }
        else:
            rank_input_count = len(list_rank_inputs(dummy_features))
            game_input_count = len(list_game_inputs(dummy_features))
            biased_layers |= {
                "game": (summary_width, game_input_count),
                "deeper": (width, width),
                "score": (1, width),
            }
            unbiased_layers = {
                "embed": (width // 2, rank_input_count),
                "pool": (summary_width, width // 2),
                "move": (width, rank_input_count),
                "context": (width, summary_width),
            }
        layers = biased_layers | unbiased_layers
        return {
            **{f"{name}.weight": shape for name, shape in layers.items()},
            **{f"{name}.bias": shape[:1] for name, shape in biased_layers.items()},
        }

    def init_weights(self, rng: np.random.Generator) -> Weights:
        gains = {
            "score.weight": 0.01,
            "value.weight": 0.1,
            "pool.weight": 1 / self.rules.num_ranks,
        }
        weights = {}
        for name, shape in self.get_weight_shapes().items():
            std = gains.get(name, 1.0) / np.sqrt(shape[1]) if len(shape) == 2 else 0.0
            weights[name] = rng.normal(0, std, shape).astype(np.float32)
        return weights

    def forward(
        self, weights: Mapping[str, Any], backend: Backend, features: Features
    ) -> tuple[Any, Any]:
        """Return the logits (games, ranks) and the values (games,)."""

        def apply_layer(name: str, inputs: Any) -> Any:
            weight, bias = weights[f"{name}.weight"], weights.get(f"{name}.bias")
            return backend.apply_linear(inputs, weight, bias)

        relu, hand = backend.apply_relu, features["hand"]
        moves = backend.find_moves(hand)
        if self.network_name == "mlp":
            scaled = features.to_float(features.observation) / weights["high"]
            summary = relu(apply_layer("summary", relu(apply_layer("game", scaled))))
            logits = backend.gather_moves(apply_layer("score", summary).T[None], moves)
        else:
            rank_inputs = backend.stack(list_rank_inputs(features))  # (inputs, ranks, games)
            embeddings = relu(apply_layer("embed", rank_inputs.reshape(len(rank_inputs), -1).T))
            pooled = apply_layer("pool", embeddings.reshape(*hand.shape, self.width // 2).sum(0))
            pooled += apply_layer("game", backend.stack(list_game_inputs(features)).T)
            summary = relu(apply_layer("summary", relu(pooled)))
            hidden = apply_layer("move", backend.gather_moves(rank_inputs, moves))
            hidden = backend.add_game_context(hidden, apply_layer("context", summary), moves)
            logits = apply_layer("score", relu(apply_layer("deeper", relu(hidden))))
        return backend.scatter_moves(logits[:, 0], moves, hand), apply_layer("value", summary)[:, 0]

    def create_evaluator(self, weights: Weights) -> Evaluator:
        """Return a function that runs the network with `weights` on NumPy."""
        num_ranks, weights = self.rules.num_ranks, weights | {"high": self.layout.high}
        max_floats_per_game = (self.width + 1) * (num_ranks // 2 + 8 + 3 * num_ranks) + num_ranks

        def evaluate_chunk(backend: Backend, observations: Array) -> tuple[Array, Array]:
            features = Features(self.rules, observations, self.observation)
            return self.forward(weights, backend, features)

        def evaluate_observations(observations: Array) -> tuple[Array, Array]:
            num_games = len(observations)
            if num_games <= _SMALL_BATCH_SIZE:
                return evaluate_chunk(NumpyBackend(), observations)
            logits = np.empty((num_games, num_ranks), np.float32, order="F")
            values = np.empty(num_games, np.float32)
            backend = BufferedNumpyBackend(max_floats_per_game * min(num_games, _CHUNK_SIZE))
            for start in range(0, num_games, _CHUNK_SIZE):
                chunk, backend.offset = slice(start, start + _CHUNK_SIZE), 0
                logits[chunk], values[chunk] = evaluate_chunk(backend, observations[chunk])
            return logits, values

        return evaluate_observations
