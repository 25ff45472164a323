"""Train a network on two moons with jax and Optax, by parameter-shift."""

import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import make_moons

import qnn

x, y = make_moons(200, noise=0.1, random_state=0)
x = (x - x.mean(0)) / x.std(0)
net, optimiser = qnn.Network([2, 4, 1]), optax.adam(0.05)


def loss(params):
    ones = net(params, x)[:, 0]
    return -jnp.log(jnp.where(y, ones, 1 - ones) + 1e-6).mean()


@jax.jit
def step(params, state):
    updates, state = optimiser.update(jax.grad(loss)(params), state)
    return optax.apply_updates(params, updates), state


params = jnp.asarray(net.init(seed=0))
state = optimiser.init(params)
for _ in range(300):
    params, state = step(params, state)

accuracy = float((jax.jit(net)(params, x)[:, 0].round() == y).mean())
print(f"training accuracy: {accuracy:.1%}")
