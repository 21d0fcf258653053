"""From a model that tells decoys from the given links to the share of wrong links, and to the doubt in each.

The given links are taken to be a mix of true ones, and of wrong ones like each kind of decoy. A link's `ratios` say how
much more typical it is of each kind of decoy than of the given links.
"""

import numpy as np
from scipy.optimize import nnls


def wrong_shares(given: np.ndarray, decoys: list[np.ndarray], plainest: float) -> np.ndarray:
    """For each kind of decoy, from `[links, kinds]` ratios.

    Hardly any true link looks as wrong as the `plainest` share of the decoys. So among those, the given links are as
    frequent as their wrong part makes them.
    """
    bounds = [np.quantile(each[:, kind], 1 - plainest) for kind, each in enumerate(decoys)]
    of_given, *of_decoys = ((each >= bounds).mean(0) for each in (given, *decoys))
    shares = nnls(np.stack(of_decoys, 1), of_given)[0].clip(1 / len(given))
    return shares / max(1.0, shares.sum())


def doubt_from(ratios: np.ndarray, shares: np.ndarray) -> np.ndarray:
    chance = ratios @ shares  # Bayes' rule
    return chance / (1 + chance**4) ** 0.25  # kept below 1, without ties
