"""Train a small NumPy network on scikit-learn's 8×8 digits, with and without batch normalisation.

    python examples/batchnorm_digits.py [-o PLOT.png]

Both networks start from the same weights and see the same batches. Each is trained at several
learning rates, since the layer changes which rate is best.
"""

import argparse
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from patchpool.batchnorm import BatchNorm

WIDTHS = [64, 64, 64, 64, 10]
RATES = [0.01, 0.1, 1.0]
EPOCHS = 20
BATCHES = 21  # Of about 64 images.


class Network:
    """Linear layers with ReLU between them, each ReLU optionally after a batch norm."""

    def __init__(self, normalise: bool, rng: np.random.Generator) -> None:
        self.weights = [rng.normal(0, np.sqrt(2 / m), (m, n)) for m, n in pairwise(WIDTHS)]
        self.biases = [np.zeros(n) for n in WIDTHS[1:]]
        self.norms = [BatchNorm(n) for n in WIDTHS[1:-1]] if normalise else []

    def forward(self, X: np.ndarray, training: bool) -> list[np.ndarray]:
        """Return each linear layer's input, and last the scores."""
        values = [X]
        for k in range(len(self.weights) - 1):
            hidden = values[-1] @ self.weights[k] + self.biases[k]
            if self.norms:
                hidden = self.norms[k](hidden, training)
            values.append(np.maximum(hidden, 0))
        return [*values, values[-1] @ self.weights[-1] + self.biases[-1]]

    def learn(self, X: np.ndarray, labels: np.ndarray, rate: float) -> None:
        """Take one step down the gradient of the cross-entropy."""
        *inputs, scores = self.forward(X, training=True)
        gradient = (softmax(scores, axis=1) - np.eye(WIDTHS[-1])[labels]) / len(X)
        for k in reversed(range(len(self.weights))):
            if k < len(self.norms):
                gradient, dgamma, dbeta = self.norms[k].backward(gradient)
                self.norms[k].gamma -= rate * dgamma
                self.norms[k].beta -= rate * dbeta
            below = (gradient @ self.weights[k].T) * (inputs[k] > 0)
            self.weights[k] -= rate * inputs[k].T @ gradient
            self.biases[k] -= rate * gradient.sum(axis=0)
            gradient = below


def learning_curve(digits: list[np.ndarray], normalise: bool, rate: float) -> list[float]:
    """Return the test accuracy, in per cent, after each epoch."""
    X, X_test, labels, test_labels = digits
    rng = np.random.default_rng(0)
    network = Network(normalise, rng)
    accuracies = []
    for _ in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(X)), BATCHES):
            network.learn(X[batch], labels[batch], rate)
        scores = network.forward(X_test, training=False)[-1]
        accuracies.append(100 * np.mean(scores.argmax(axis=1) == test_labels))
    return accuracies


def main() -> None:
    parser = argparse.ArgumentParser(description="Learn digits with and without batch norm.")
    parser.add_argument("-o", "--output", default="batchnorm_digits.png")
    output = parser.parse_args().output
    pixels, labels = load_digits(return_X_y=True)
    digits = train_test_split(pixels / 16, labels, stratify=labels, random_state=0)

    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = figure.subplots(1, len(RATES), sharey=True)
    for panel, rate in zip(panels, RATES, strict=True):
        for normalise, name in (True, "with batch norm"), (False, "without"):
            accuracies = learning_curve(digits, normalise, rate)
            panel.plot(range(1, EPOCHS + 1), accuracies, label=name)
            print(f"rate {rate:<4} {name:<15} {accuracies[-1]:5.1f}%")
        panel.set(title=f"Learning rate {rate}", xlabel="Epoch", xticks=range(0, EPOCHS + 1, 5))
        panel.grid(alpha=0.3)
    panels[0].set(ylabel="Test accuracy, %", ylim=(0, 100))
    panels[0].legend(loc="lower right")
    figure.savefig(output, dpi=100)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
