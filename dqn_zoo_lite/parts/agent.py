"""What an agent is: a record of pure functions and schedules, with no loop of its own."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import optax

from dqn_zoo_lite.parts.networks.layer_options import use_layer_options
from dqn_zoo_lite.parts.replay import batches
from dqn_zoo_lite.parts.replay.samplers import Sampler
from dqn_zoo_lite.parts.schedules import Period, Schedule

_KEYS_PER_SPLIT = 32  # One split for all layers compiles and runs faster than one for each.
# Haiku state is kept beside the parameters, under this prefix, so that target networks, snapshots
# and checkpoints carry both.
_STATE_PREFIX = "~state/"

# From a batch of states, and any other arguments, to named outputs. It uses Haiku layers.
Network = Callable[..., Any]


def split_network_state(params: hk.Params) -> tuple[hk.Params, hk.State]:
    """Separates the trainable parameters from the network's state."""
    state = {
        name.removeprefix(_STATE_PREFIX): values
        for name, values in params.items()
        if name.startswith(_STATE_PREFIX)
    }
    return {n: values for n, values in params.items() if not n.startswith(_STATE_PREFIX)}, state


def merge_network_state(trainable: hk.Params, state: hk.State) -> hk.Params:
    return {**trainable, **{_STATE_PREFIX + name: values for name, values in state.items()}}


class BoundNetwork:
    """A network with its parameters, as a loss receives it. Each call samples new noise.

    Attributes:
      params: the trainable parameters.
      state: the network's Haiku state after the calls so far. Only the online network's is kept.
      update_count: the number of gradient steps so far.
    """

    def __init__(
        self, agent: "Agent", params: hk.Params, keys: hk.PRNGSequence, update_count: jax.Array
    ) -> None:
        self._apply, self._keys = agent.transform_with_state().apply, keys
        self.params, self.state = split_network_state(params)
        self.update_count = update_count

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        outputs, self.state = self._apply(
            self.params, self.state, next(self._keys), *args, **kwargs
        )
        return outputs

    def apply_sequentially(self, batches: jax.Array) -> Any:
        """[T, B, ...] states to [T, B, ...] outputs, with the memory of one batch.

        All batches share one sample of the noise, and `state` stays as it is.
        """
        key = next(self._keys)
        return jax.lax.map(lambda x: self._apply(self.params, self.state, key, x)[0], batches)

    def next_rng_key(self) -> jax.Array:
        """A new key at each call, as `hk.next_rng_key` gives inside a network."""
        return next(self._keys)


class Losses(NamedTuple):
    """The output of a loss.

    Attributes:
      values: [B] per-example losses. The learner weights them and takes their mean.
      priorities: [B] for the sampler.
      metrics: arrays of any shape, whose means over an iteration become the columns
        `train_<name>` of `results.csv`.
    """

    values: jax.Array
    priorities: jax.Array
    metrics: Mapping[str, jax.Array] | None = None


class LearnerState(NamedTuple):
    params: hk.Params  # With the network's state, if it has any.
    opt_state: optax.OptState
    key: jax.Array
    update_count: jax.Array  # Gradient steps.
    loss_sum: jax.Array  # Since it was last read. Once it is not finite, it stays so.
    metric_sums: dict[str, jax.Array]  # [2] each: the sum since it was last read, and the count.


# From the online and target `BoundNetwork` and a batch.
Loss = Callable[[Any, Any, Any], Losses]

# From one state's outputs and a key, to an action and the estimate of the state's value.
Policy = Callable[[Any, jax.Array], tuple[jax.Array, jax.Array]]

# From the learner's state, the target parameters, a key, and a function that initializes a new
# learner from a key, to the first two.
LearnerUpdate = Callable[
    [LearnerState, hk.Params, jax.Array, Callable[[jax.Array], LearnerState]],
    tuple[LearnerState, hk.Params],
]


class PeriodicUpdate(NamedTuple):
    period: Period
    function: LearnerUpdate
    end_frame: float = math.inf  # It is skipped from this frame on.


def greedy_policy(outputs: Any, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The best action by `q_values`, with ties broken at random."""
    best = outputs.q_values.max()
    tie_breakers = jax.random.uniform(key, outputs.q_values.shape)
    return jnp.argmax(jnp.where(outputs.q_values == best, tie_breakers, -1.0)), best


class Agent(NamedTuple):
    """Everything that the training loop requires of an agent.

    Attributes:
      network: from states to outputs.
      loss: from the online network, the target network and a batch, to per-example losses.
      optimizer: an optax transformation.
      sampler: selects each batch's indices.
      n_steps: the length of the returns in a batch, or their maximum length.
      replay_capacity: frames kept, over all environments.
      min_replay_size: valid transitions needed before the first update.
      learn_period: time between updates.
      target_period: time between copies to the target network, or None for no copies.
      epsilon: the exploration epsilon in training, or None for 0.
      policy: selects the other actions.
      hold_noise: whether the network keeps its acting noise for a whole episode.
      compute_dtype: of the convolutions and hidden matrix products of the layers in `parts`.
      initializer: of `Conv` and `Linear`: `dqn`, `xavier_uniform`, `he_normal` or `lecun_normal`.
      eval_noise: whether noisy layers sample noise in evaluation, or use their means.
      check_iteration: called with each row of `results.csv` before it is written. It may raise
        `RunError` to stop the run.
      make_batch: from a `BatchSource` to a pytree whose arrays have a leading batch axis.
      transform_batch: takes the arguments of `loss` and returns the batch that `loss` receives. It
        runs once per update, without gradients.
      updates_per_period: updates in each `learn_period`, each with a new batch.
      epoch_count: passes over each batch.
      minibatch_count: gradient steps in each pass, on a random partition of the batch.
      target_ema_rate: the fraction by which the target network moves towards the online network
        after each update, or 0 for none.
      act_with_target: whether the target network selects actions, and is the one that is saved.
      periodic_updates: other changes of the learner's state, such as resets. Simultaneous events
        happen in this order: updates, the target copy, these, the sampler's refresh.
    """

    network: Network
    loss: Loss
    optimizer: optax.GradientTransformation
    sampler: Sampler
    n_steps: int
    replay_capacity: int
    min_replay_size: int
    learn_period: Period
    target_period: Period | None = None
    epsilon: Schedule | None = None
    policy: Policy = greedy_policy
    hold_noise: bool = False
    compute_dtype: str = "float32"
    initializer: str = "dqn"
    eval_noise: bool = True
    check_iteration: Callable[[Mapping[str, float]], None] | None = None
    make_batch: Callable[[batches.BatchSource], Any] = batches.BatchSource.gather_transitions
    transform_batch: Callable[[Any, Any, Any], Any] | None = None
    updates_per_period: int = 1
    epoch_count: int = 1
    minibatch_count: int = 1
    target_ema_rate: float = 0.0
    act_with_target: bool = False
    periodic_updates: tuple[PeriodicUpdate, ...] = ()

    @property
    def has_target_network(self) -> bool:
        return bool(self.target_period or self.target_ema_rate)

    def prepare_for_evaluation(self) -> "Agent":
        """Applies `eval_noise` to the network."""
        return self._replace(network=use_layer_options(use_noise=self.eval_noise)(self.network))

    def transform_with_state(self) -> hk.TransformedWithState:
        @use_layer_options(compute_dtype=self.compute_dtype, initializer=self.initializer)
        def apply_network(*args: Any, **kwargs: Any) -> Any:
            hk.reserve_rng_keys(_KEYS_PER_SPLIT)
            return self.network(*args, **kwargs)

        return hk.transform_with_state(apply_network)

    def transform_network(self) -> hk.Transformed:
        """The network as a pair of pure functions, whose parameters include its constant state."""
        init, apply = self.transform_with_state()
        return hk.Transformed(
            lambda *args, **kwargs: merge_network_state(*init(*args, **kwargs)),
            lambda params, *args, **kwargs: apply(*split_network_state(params), *args, **kwargs)[0],
        )
