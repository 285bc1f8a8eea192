"""The training step, the same under every strategy. Keras's `fit` fails with two workers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf

from crash_tf.models.windowed import Tensors

type Results = dict[str, np.ndarray]
"""For each window: its `label`, its `score`, its total `loss`, and each loss term as `loss/NAME`."""


@contextmanager
def use_replica_seeds(model: keras.Model) -> Iterator[None]:
    """Offsets the model's random seeds by the replica id. Mirrored seeds would give equal dropout masks."""
    replica_id = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
    offset = tf.stack([replica_id, 0])
    states = [variable for variable in model.variables if variable.name == "seed_generator_state"]
    for state in states:
        state.assign_add(offset)
    yield
    for state in states:  # A checkpoint stores one state for all replicas.
        state.assign_sub(offset)


class Trainer:
    """Create it, the model and the optimizer in the strategy's scope."""

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.optimizers.Optimizer,
        losses: Callable[[Tensors, Tensors], Tensors],
        loss_weights: dict[str, float],
        l2: float = 0.0,
    ) -> None:
        self._model, self._optimizer = model, optimizer
        self._losses, self._loss_weights, self._l2 = losses, loss_weights, l2
        self._strategy = tf.distribute.get_strategy()
        self.columns: list[str] = []
        """The keys of Results, set when a step is traced."""
        optimizer.build(model.trainable_variables)
        self._train_graph = tf.function(self._train_steps, autograph=False)
        self._average_graph = tf.function(lambda: self._strategy.run(self._average_step), autograph=False)
        self._test_graph = tf.function(lambda x, y: self._run_forward(x, y, False)[1], autograph=False)

    def train_batches(self, batches: Iterator, step_count: int) -> np.ndarray:
        """Runs the steps in one call. Returns a row of `columns` for each of this worker's windows."""
        return self._train_graph(batches, tf.constant(step_count)).numpy()

    def average_statistics(self) -> None:
        """Sets each replica's batch norm statistics, which follow its own batches, to the mean of all."""
        if self._strategy.num_replicas_in_sync > 1:
            self._average_graph()

    def test_batches(self, batches: tf.data.Dataset) -> np.ndarray:
        test_step = self._test_graph.get_concrete_function(*batches.element_spec)
        rows = [test_step(*batch).numpy() for batch in batches]
        return np.concatenate([np.empty((0, len(self.columns)), np.float32), *rows])

    def label_columns(self, rows: np.ndarray) -> Results:
        return dict(zip(self.columns, rows.T, strict=True))

    def _run_forward(self, inputs: Tensors, targets: Tensors, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        outputs = self._model({name: inputs[name] for name in self._model.input}, training=training)
        losses = self._losses(outputs, inputs | targets)
        total = sum(self._loss_weights.get(name, 1.0) * loss for name, loss in losses.items())
        columns = {"label": targets["label"], "score": outputs["score"], "loss": total}
        columns |= {f"loss/{name}": loss for name, loss in losses.items()}
        self.columns = list(columns)
        return total, tf.stack(list(columns.values()), axis=1)

    def _train_step(self, inputs: Tensors, targets: Tensors) -> tf.Tensor:
        variables = self._model.trainable_variables
        kernels = [variable for variable in variables if self._l2 and variable.ndim > 1]
        with use_replica_seeds(self._model), tf.GradientTape() as tape:
            losses, rows = self._run_forward(inputs, targets, training=True)
            loss = tf.reduce_mean(losses) + self._l2 * sum(tf.reduce_sum(tf.square(k)) for k in kernels)
            loss = self._optimizer.scale_loss(loss / self._strategy.num_replicas_in_sync)
        gradients = tape.gradient(loss, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        if isinstance(self._optimizer, keras.optimizers.LossScaleOptimizer):
            # The optimizer detects an overflow in each replica separately, but all must skip the step.
            nan_on_overflow = 0 * tf.linalg.global_norm(gradients)
            gradients[0] += tf.distribute.get_replica_context().all_reduce("SUM", nan_on_overflow)
        self._optimizer.apply(gradients, variables)
        return rows

    def _average_step(self) -> None:
        statistics = [
            variable
            for layer in self._model._flatten_layers()
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
            for variable in (layer.moving_mean, layer.moving_variance)
        ]
        if statistics:
            values = [tf.identity(variable.value) for variable in statistics]
            means = tf.distribute.get_replica_context().all_reduce("MEAN", values)
            for variable, mean in zip(statistics, means, strict=True):
                variable.assign(mean)

    def _train_steps(self, batches: Iterator, step_count: tf.Tensor) -> tf.Tensor:
        def run_step(index: tf.Tensor, rows: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            replica_rows = self._strategy.run(self._train_step, next(batches))
            local_rows = tf.concat(self._strategy.experimental_local_results(replica_rows), axis=0)
            return index + 1, rows.write(index, local_rows)

        initial = 0, tf.TensorArray(tf.float32, step_count)
        _, rows = tf.while_loop(lambda index, _: index < step_count, run_step, initial, parallel_iterations=1)
        return rows.concat()
