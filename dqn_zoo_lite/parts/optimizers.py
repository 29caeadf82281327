"""The papers' optimizers, with every option explicit, since libraries' defaults differ."""

from typing import Any

import jax
import jax.numpy as jnp
import optax


def _clip_by_global_norm(max_norm: float) -> optax.GradientTransformation:
    """As optax's, which divides each gradient and so takes one more pass over memory."""

    def clip_gradients(gradients: Any, _: Any) -> Any:
        scale = max_norm / jnp.maximum(optax.tree.norm(gradients), max_norm)
        return jax.tree.map(lambda gradient: scale * gradient, gradients)

    return optax.stateless(clip_gradients)


def make_optimizer(
    name: str,
    learning_rate: optax.ScalarOrSchedule,
    epsilon: float,
    max_global_grad_norm: float = 0.0,
    weight_decay: float = 0.0,
) -> optax.GradientTransformation:
    """Returns an optimizer with optional gradient clipping.

    Args:
      name: `adam`, `adamw`, `radam`, DQN's `centered_rmsprop` or A3C's `rmsprop`.
      learning_rate: a constant, or a schedule over updates.
      epsilon: added inside RMSProp's square root, and outside Adam's.
      max_global_grad_norm: gradients are scaled down to this norm; 0 disables clipping.
      weight_decay: of `adamw`, per unit of learning rate. Biases and scales do not decay.
    """
    if name == "adam":
        optimizer = optax.adam(learning_rate, b1=0.9, b2=0.999, eps=epsilon, eps_root=0.0)
    elif name == "adamw":
        optimizer = optax.adamw(
            learning_rate,
            b1=0.9,
            b2=0.999,
            eps=epsilon,
            eps_root=0.0,
            weight_decay=weight_decay,
            mask=lambda params: jax.tree.map(lambda x: x.ndim > 1, params),
        )
    elif name == "radam":
        optimizer = optax.radam(
            learning_rate, b1=0.9, b2=0.999, eps=epsilon, eps_root=0.0, threshold=5.0
        )
    else:
        decay, centered = {"centered_rmsprop": (0.95, True), "rmsprop": (0.99, False)}[name]
        optimizer = optax.rmsprop(
            learning_rate,
            decay=decay,
            eps=epsilon,
            initial_scale=0.0,
            eps_in_sqrt=True,
            centered=centered,
            momentum=None,
            nesterov=False,
            bias_correction=False,
        )
    if max_global_grad_norm:
        return optax.chain(_clip_by_global_norm(max_global_grad_norm), optimizer)
    return optimizer
