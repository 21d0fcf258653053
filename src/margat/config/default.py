"""The default preset. It adapts to a few measurements of the graph and of its training labels.

docs/method/default-model.md gives what each rule gains. A comment here names the data that a constant was measured on.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

SKEWED = 10  # the imbalance beyond which a class counts as rare
FEW_LABELS = 64  # folds gained six points on Cora with 50
HISTORY = 12  # rows per link. On flights, payments and races, 8 scored the same.
_EPOCH_STEPS = 50  # beside the trees, so that a large table validates as often as a small one
_TRIAL_STEPS = 10
_CLOSING_STEPS = 15  # on folds of Cora, Citeseer, Actor and Chameleon. With 25, the last two began to learn by heart.
_HISTORY_BATCH = 256
_FOLDS = 5
_FEWEST_FOLDED_LABELS, _MOST_FOLDED_LABELS = 200, 50_000
_MOST_FOLDED_TEXT_LABELS = 500  # folds gained two points on papers' titles with 200 labels, and little with 1,000
_MOST_TREE_EDGES = 5_000_000
_MOST_TREE_OUTPUTS = 32  # the trees' time grows with their number
_FOR_MANY_ANSWERS = {  # on PPI
    "heads": 4,
    "hidden": 128,
    "readout": "attention",
    "shortcuts": False,
    "dropout": 0.1,
    "learning_rate": 0.005,
    "averaging": 0.97,
}


@dataclass(frozen=True)
class Profile:
    train_nodes: int
    features: int
    outputs: int  # of the network
    homophily: float  # edges between alike labels, beyond chance: 1 if all are, 0 if no more than at random
    metric: str = "accuracy"  # the one that suits these labels
    paper_metric: str = "accuracy"
    imbalance: float = 1.0  # the largest class's size over the smallest's
    labels_per_node: int = 1
    exclusive: bool = False  # each node has exactly one of several classes
    batch_size: int = 0  # 0 for whole graphs
    collection: bool = False  # of several graphs
    graphs: int = 1  # that have training nodes
    linked: bool = False  # whether edges have kinds, repeats or times
    typed: bool = False  # whether they have kinds
    dated: bool = False  # whether the rows to be scored are later than the training labels
    usual_model: str = "cgat"  # unless the user asks for a network
    of_target: Mapping[str, Any] = field(default_factory=dict)  # the settings that this kind of target overrules
    featureless: bool = False
    labels: int = 1_000  # that training and validation have between them
    edges: int = 0
    degree: float = 0.0  # the mean count of neighbours
    reach: int = 1  # the edges from the table to predict to the farthest other one

    @property
    def scarce(self) -> bool:
        """The limit lies between Citeseer, which is best treated as scarce, and Amazon Photo."""
        return self.train_nodes < 3000

    @property
    def can_fold(self) -> bool:
        return not (self.dated or self.collection)

    @property
    def few(self) -> bool:
        """Too few labels to hold any out. Folds need rows that could take each other's place."""
        return self.labels < FEW_LABELS and self.can_fold

    @property
    def plain(self) -> bool:
        """One graph, with one kind of edge, and one class per node."""
        return self.exclusive and not (self.typed or self.collection or self.dated)

    @property
    def can_screen(self) -> bool:
        return self.plain or (self.typed and not self.collection)

    @property
    def narrow(self) -> bool:
        """The limit lies between tables of numbers, with up to 64 columns, and bags of 500 words or more."""
        return self.features < 100

    @property
    def crossing(self) -> bool:
        """The limit lies between tolokers, at 0.1, and imdb, at 0.23."""
        return self.homophily < 0.15

    @property
    def skewed(self) -> bool:
        return self.imbalance > SKEWED

    @property
    def many_answers(self) -> bool:
        return self.labels_per_node > 1 and self.train_nodes * self.labels_per_node > 1_000_000

    @property
    def smooth(self) -> bool:
        """Layers with no weights for the node itself bore false edges better on Cora."""
        return self.scarce and not (self.narrow or self.crossing or self.typed)

    @property
    def suits_trees(self) -> bool:
        """On a plain graph they add nothing to smoothing, and on a large one their summaries outlast the network.

        Repeated edges alone don't make a large graph worth their time.
        """
        useful = (self.linked or not self.smooth) and (self.typed or self.edges <= _MOST_TREE_EDGES)
        return useful and self.outputs <= _MOST_TREE_OUTPUTS

    @property
    def suits_tree_folds(self) -> bool:
        """They take five times as long, which is little while the trees have one output."""
        is_cheap = self.outputs <= 2 and self.labels <= _MOST_FOLDED_LABELS
        return is_cheap and self.labels >= _FEWEST_FOLDED_LABELS and self.can_fold

    @property
    def suits_text_folds(self) -> bool:
        """A sentence model can learn from so few labels that those held out are missed."""
        return self.labels <= _MOST_FOLDED_TEXT_LABELS and self.can_fold

    @property
    def can_close(self) -> bool:
        """Whether the network could end by learning from the validation labels too."""
        return self.exclusive and self.can_fold

    @property
    def suits_closing(self) -> bool:
        """With few features the trees' folds learn those labels, and a few sampled steps would meet few of them."""
        return self.can_close and not (self.narrow or self.few or self.batch_size)

    @property
    def steps(self) -> int:
        """In an epoch."""
        return -(-self.train_nodes // self.batch_size) if self.batch_size else min(self.graphs, 20)

    @property
    def self_taught(self) -> bool:
        """Elsewhere the early guesses are poor. They cost five points on Cora with three classes made rare."""
        return self.smooth and self.exclusive and not self.skewed


def _layers(profile: Profile) -> int:
    if profile.typed:  # with fewer, the farthest table is never heard
        return min(max(2, profile.reach), 4)
    if profile.batch_size:  # four sampled layers took four times as long on Minesweeper
        return 2
    if profile.many_answers:
        return 3
    return 4 if profile.narrow and profile.crossing else 2  # on Minesweeper


def _network(profile: Profile) -> dict[str, Any]:
    return {
        "layers": _layers(profile),
        "heads": 2,
        "hidden": 64 if profile.outputs > 20 else 32,  # on two of PPI's graphs
        "scorer_hidden": 8,
        "readout": "attention" if profile.smooth else "linear",
        "activation": "elu" if profile.smooth or profile.narrow else "relu",  # on Minesweeper and Chameleon
        "residual": not profile.smooth,
        "shortcuts": True,
        "own_path": True,
        "evidence": True,
        # Held-out graphs have no labels to show, and on a sampled graph two more passes cost too much.
        "label_inputs": profile.narrow
        and not (profile.scarce or profile.collection or profile.batch_size or profile.dated),
        "relations": profile.linked,
        "trees": profile.suits_trees,
        "propagation": profile.featureless and profile.plain,
        "screening": profile.can_screen and not profile.few,  # it would read the very labels that score the folds
    }


def _constraints(profile: Profile) -> dict[str, Any]:
    # Where edges cross classes by chance, as on Actor, "prefer your own class" only costs time. A gradual fade did
    # better than a step on a generated graph with four false edges to each real one.
    trust = round(min(1.0, max(0.0, (profile.homophily - 0.1) / 0.2)), 2)
    weight = trust if profile.scarce else round(0.3 * trust, 3)  # on Cora and Pubmed
    return {
        "structure_weight": weight,
        "boundary_weight": weight,
        "structure_margin": 0.5,  # on Cora with false edges
        "decoys": 1.0 if trust > 0.5 and not profile.typed else 0.0,  # they ruined the network on dblp
    }


def _regularisation(profile: Profile) -> dict[str, Any]:
    load = profile.features / profile.train_nodes
    dropout = 0.7 if profile.scarce and profile.crossing else 0.5  # on Chameleon
    input_dropout = 0.5 if load > 0.1 else 0.2  # on Actor and Pubmed
    if profile.narrow:  # on house. With few labels, dropout keeps a wrong one from being learned, so an audit finds it.
        dropout, input_dropout = 0.3 if profile.scarce else 0.0, 0.0
    decay = min(0.001 * load, 3 / profile.train_nodes, 0.002)  # on Minesweeper, imdb and Chameleon, in turn
    return {
        "dropout": dropout,
        "input_dropout": input_dropout,
        "weight_decay": float(f"{decay:.2g}"),
        "self_training": float(profile.self_taught),
    }


def _schedule(profile: Profile) -> dict[str, Any]:
    """The limits are budgets of steps, so that long epochs get fewer."""
    steps = profile.steps
    return {
        "learning_rate": 0.01 if profile.scarce or steps >= 8 else 0.02,  # on reddit
        "averaging": 0.9,
        "epochs": max(30, min(400, 2000 // steps)),
        # On Cora, the validation labels often peak by chance before the decoys have taught the scorer.
        "min_epochs": max(1, 100 // steps) if profile.self_taught else 1,
        "closing_steps": _CLOSING_STEPS if profile.suits_closing else 0,
        "patience": max(6, min(50, (200 if profile.batch_size else 400) // steps)),
    }


def _economies(profile: Profile, schedule: dict[str, Any], *, trees: bool) -> dict[str, Any]:
    """Beside the trees, the network's last small gains add nothing to the blend: on Actor they doubled its time."""
    if profile.few:  # a dozen labels would choose the epoch by luck, and then flatter the score
        return {"folds": _FOLDS, "epochs": 100, "min_epochs": 100}
    settings: dict[str, Any] = {"max_neighbours": 16 if profile.degree > 40 else None}  # on tolokers
    if trees:
        settings |= {
            "patience": min(schedule["patience"], 25),
            "min_gain": 0.01,
            "tree_folds": profile.suits_tree_folds,
        }
        settings["trial"] = max(1, _TRIAL_STEPS // profile.steps)
    if trees and profile.steps > _EPOCH_STEPS:
        settings |= {"epoch_steps": _EPOCH_STEPS, "epochs": schedule["epochs"] * profile.steps // _EPOCH_STEPS}
    return settings


def for_history(profile: Profile) -> dict[str, Any]:
    steps = min(_EPOCH_STEPS, -(-profile.train_nodes // _HISTORY_BATCH))
    network = {"history": HISTORY, "layers": 2, "heads": 4, "hidden": 8, "scorer_hidden": 4}
    unused = {"own_path": False, "evidence": False, "relations": False, "decoys": 0.0, "self_training": 0.0}
    unused |= {"structure_weight": 0.0, "boundary_weight": 0.0}
    network["top_k"] = HISTORY // 2  # it gained 0.2 points on ffsd
    learning = {"learning_rate": 0.004, "weight_decay": 0.0, "dropout": 0.1, "input_dropout": 0.1, "averaging": 0.98}
    schedule = {"epochs": min(100, 1500 // steps), "min_epochs": 1, "patience": min(20, 150 // steps), "min_gain": 0.0}
    schedule["trial"] = schedule["patience"]
    batches = {"batch_size": _HISTORY_BATCH, "epoch_steps": _EPOCH_STEPS}
    return network | unused | learning | schedule | batches


def default_preset(profile: Profile, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """`chosen` are the user's own settings. A baseline trains to its end, on every edge."""
    schedule, trees = _schedule(profile), chosen.get("trees", profile.suits_trees)
    return {
        **_network(profile),
        **_constraints(profile),
        **_regularisation(profile),
        **schedule,
        **(_FOR_MANY_ANSWERS if profile.many_answers else {}),
        **(_economies(profile, schedule, trees=trees) if chosen["model"] == "cgat" else {}),
        **({"folds": _FOLDS} if chosen.get("text_model") and profile.suits_text_folds else {}),
        "metric": profile.metric,
        "class_weights": profile.skewed,
        "calibrate": True,
        **profile.of_target,
    }


def best_preset(profile: Profile, chosen: Mapping[str, Any]) -> dict[str, Any]:
    slower = {"trees": profile.outputs <= _MOST_TREE_OUTPUTS, "min_gain": 0.0, "trial": 0, "minutes": 30.0}
    return default_preset(profile, chosen) | slower | {"folds": 1 if profile.dated else _FOLDS}
