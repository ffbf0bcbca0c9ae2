"""These baselines predict without clusters. They show what clustering costs, and whether the history helps."""

import numpy as np
import torch

from survcli.arrays import Floats
from survcli.models.phenotypes.network import Predictive
from survcli.training.sequences import Sequences, by_visit

INVERSE_PENALTIES = (0.001, 0.01, 0.1, 1, 10)


class Unclustered:
    """This gives the predictions of the network that the clustering started from."""

    def __init__(self, network: Predictive) -> None:
        self.network = network.double().eval()

    def __call__(self, sequences: Sequences) -> Floats:
        network = self.network
        return by_visit(lambda batch: network.log_probabilities(network.encode(batch)), sequences).exp().numpy()


class LastVisit:
    """This is a logistic regression of each label on the visit's own inputs, with a ridge penalty chosen on Vl."""

    def __init__(self, train: Sequences, val: Sequences, sizes: list[int]) -> None:
        from sklearn.linear_model import LogisticRegression

        self.regressions = []
        for y, y_val in zip(train.y.split(sizes, 1), val.y.split(sizes, 1), strict=True):
            known = y.any(1)
            x, classes, weights = train.x[known].numpy(), y[known].argmax(1).numpy(), y[known].sum(1).numpy()
            fits = [LogisticRegression(C=c, max_iter=1000).fit(x, classes, weights) for c in INVERSE_PENALTIES]
            costs = [-torch.xlogy(y_val, torch.tensor(fit.predict_proba(val.x.numpy()))).sum() for fit in fits]
            self.regressions.append(fits[np.argmin(costs)])

    def __call__(self, sequences: Sequences) -> Floats:
        return np.hstack([regression.predict_proba(sequences.x.numpy()) for regression in self.regressions])
