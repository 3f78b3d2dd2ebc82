import numpy as np

from od_edgetpu.graph.runner import Runner


def two_headed(keras, shape=(8, 12, 3), first=(), dtype="float32"):
    """Its outputs are not in the order of their names, and it computes with the batch size."""
    keras.utils.set_random_seed(0)
    x = image = keras.Input(shape, dtype=dtype)
    for layer in first:
        x = layer(x)
    x = keras.layers.Conv2D(4, 3, strides=2, padding="same", activation="relu")(x)
    up = keras.layers.Conv2DTranspose(2, 2, strides=2, name="zebra")(x)
    return keras.Model(image, [up, keras.layers.Reshape((-1, 2), name="ant")(x)])


def assert_computes(network, reference, atol=1e-5):
    graph = network.graph
    graph.validate()
    assert not any(tensor.dynamic_axes for tensor in graph.tensors())
    assert {tensor.dtype.name for op in graph.ops for tensor in op.activations} == {"float32"}
    image = np.random.default_rng(0).integers(0, 4, graph.inputs[0].shape).astype(np.float32)
    expected = [np.asarray(value) for value in reference(image)]
    assert [tensor.shape for tensor in graph.outputs] == [value.shape for value in expected]
    for ours, theirs in zip(Runner(graph)(image), expected):
        np.testing.assert_allclose(ours, theirs, atol=atol)
