"""Times a whole C-GAT epoch, step and validation, beside PyTorch Geometric's usual 2-layer, 8 × 8 GAT."""

import time
from collections.abc import Callable
from statistics import median

import torch
from harness import publish
from torch.nn.functional import cross_entropy, dropout, elu
from torch_geometric.nn import GATConv

import margat
from margat.config import Request
from margat.models.network import new_trainer
from margat.run.training import job_for


def ours(graph: margat.Graph, name: str) -> Callable[[], None]:
    epochs = new_trainer(job_for(graph.dataset, Request.of(f"paper-{name}", epochs=10**6, patience=10**6))[0]).run()
    return lambda: next(epochs)


def theirs(graph: margat.Graph) -> Callable[[], None]:
    data = graph.to_pyg()
    first, second = (
        GATConv(data.num_features, 8, 8, dropout=0.6),
        GATConv(64, int(data.y.max()) + 1, concat=False, dropout=0.6),
    )
    model = torch.nn.ModuleList([first, second])
    optimiser = torch.optim.Adam(model.parameters(), 0.005, weight_decay=5e-4)

    def forward(training: bool) -> torch.Tensor:
        model.train(training)
        hidden = elu(first(dropout(data.x, 0.6, training), data.edge_index))
        return second(dropout(hidden, 0.6, training), data.edge_index)

    def epoch() -> None:
        optimiser.zero_grad()
        cross_entropy(forward(True)[data.train_mask], data.y[data.train_mask]).backward()
        optimiser.step()
        with torch.no_grad():
            (forward(False).argmax(1) == data.y)[data.val_mask].float().mean().item()

    return epoch


def measure(name: str) -> dict[str, object]:
    graph = margat.load_dataset(name)
    entrants, times = [ours(graph, name), theirs(graph)], [[], []]
    for _ in range(3):
        for epoch, samples in zip(entrants, times, strict=True):
            for _ in range(6):
                start = time.perf_counter()
                epoch()
                samples.append(1000 * (time.perf_counter() - start))
    fast, slow = map(median, times)
    return {"preset": f"paper-{name}", "speed-up": slow / fast, "margat ms": fast, "pyg ms": slow}


if __name__ == "__main__":
    torch.set_num_threads(2)
    publish("epochs", [measure(name) for name in ("cora", "pubmed")])
