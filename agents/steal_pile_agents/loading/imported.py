"""A wrapper for a user-defined policy that is loaded from an `ImportSpec`."""

from collections.abc import Callable
from inspect import isclass
from typing import Any

import numpy as np

from steal_pile_env import Policy, Rules
from steal_pile_env.rollouts import PolicyWrapper
from steal_pile_env.utils import Array

from ..policies.probabilities import get_probabilities_method
from ..utils.imports import ImportSpec
from ..utils.kwargs import convert_kwargs


class ImportedPolicy(PolicyWrapper):
    """Wraps the policy that `import_spec` names. A class is instantiated with `rules`.

    Unpickling repeats the import, so each worker process creates a separate instance.
    """

    __name__ = "imported"  # the default entrant name, which stored arena results contain
    preserves_actions = True  # so the solver may look inside

    def __init__(
        self, import_spec: ImportSpec, rules: Rules, load_policy: Callable[[str, Rules], Policy]
    ) -> None:
        self.import_spec = import_spec
        self.rules = rules
        self._load_policy = load_policy
        policy = import_spec.import_object()
        if isclass(policy):
            policy = self._instantiate_policy(policy)
        elif import_spec.kwargs_text:
            raise ValueError(
                f"{import_spec} is not a class, so it takes no settings, "
                f"got {import_spec.kwargs_text!r}"
            )
        if not callable(policy):
            raise ValueError(
                f"'{import_spec}' must be a function (observation, mask, rng) -> actions, "
                f"got {type(policy).__name__}"
            )
        super().__init__(policy)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.import_spec.module == "__main__":  # Workers cannot import it, so pickle by value.
            return object.__new__, (ImportedPolicy,), vars(self)
        return ImportedPolicy, (self.import_spec, self.rules, self._load_policy)

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Any:
        with self.import_spec.enter_import_context():
            return self.policy(observation, mask, rng)

    @property
    def probabilities(self) -> Any:
        """The wrapped policy's `probabilities` method, run in its import context, or None."""
        return self._compute_probabilities if get_probabilities_method(self.policy) else None

    def _compute_probabilities(self, observation: Array, mask: Array) -> Any:
        with self.import_spec.enter_import_context():
            return get_probabilities_method(self.policy)(observation, mask)

    def _instantiate_policy(self, policy_class: type) -> object:
        spec, rules = self.import_spec, self.rules
        kwargs = convert_kwargs(
            str(spec), policy_class, spec.kwargs_text, lambda name: self._load_policy(name, rules)
        )
        try:
            with spec.enter_import_context():
                return policy_class(rules, **kwargs)
        except Exception as error:
            raise ValueError(f"cannot load '{spec}': {error!r}") from error
