"""Peers for links: `implicit`'s alternating least squares, and a PyTorch Geometric encoder with a dot product."""

import numpy as np
import polars as pl
import torch
from link_data import Lists, Pairs
from scipy import sparse
from sklearn.metrics import roc_auc_score
from torch.nn import functional


def least_squares(case: Lists, seed: int) -> pl.DataFrame:
    """Earlier targets may come again where the measure is MAP, which is that of the dated data."""
    from implicit.als import AlternatingLeastSquares

    (sources, rows), (targets, columns) = (np.unique(each.to_numpy(), return_inverse=True) for each in case.seen)
    counts = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))
    counts.data = np.log2(1 + counts.data)
    model = AlternatingLeastSquares(64, regularization=20, alpha=5, num_threads=1, random_state=seed)
    model.fit(counts, show_progress=False)
    best = model.recommend(np.arange(len(sources)), counts, case.top, not case.measure.startswith("MAP"))[0]
    return pl.DataFrame(
        {"source": np.repeat(sources, best.shape[1]).tolist(), "target": targets[best.ravel()].tolist()}
    )


def encoder_scores(case: Pairs, seed: int) -> np.ndarray:
    """Two GCN layers, stopped on a twentieth of the links. A node with no features has a learned vector."""
    from torch_geometric.nn import GCNConv
    from torch_geometric.utils import to_undirected

    torch.manual_seed(seed)
    graph, nodes = case.graph, case.graph.num_nodes
    edges = torch.tensor(graph.edge_index).long()[:, torch.randperm(graph.num_edges)]
    held, train = edges.tensor_split([graph.num_edges // 20], 1)
    x = (
        torch.tensor(sparse.csr_array(graph.x).toarray())
        if graph.x.shape[1]
        else torch.nn.Parameter(torch.randn(nodes, 128) / 10)
    )
    layers = torch.nn.ModuleList([GCNConv(x.shape[1], 128, cached=True), GCNConv(128, 64, cached=True)])
    optimiser, both = torch.optim.Adam([*layers.parameters(), *[x] * x.requires_grad], 0.01), to_undirected(train)

    def scores(pairs: torch.Tensor) -> torch.Tensor:
        vectors = layers[1](layers[0](x, both).relu(), both)
        return (vectors[pairs[0]] * vectors[pairs[1]]).sum(1)

    def with_random(pairs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.cat([pairs, torch.randint(nodes, pairs.shape)], 1), (
            torch.arange(2 * pairs.shape[1]) < pairs.shape[1]
        ).float()

    (checked, truth), best, result = with_random(held), 0, np.empty(0)
    for epoch in range(1, 201):
        pairs, labels = with_random(train)
        optimiser.zero_grad()
        functional.binary_cross_entropy_with_logits(scores(pairs), labels).backward()
        optimiser.step()
        with torch.no_grad():
            if epoch % 10 == 0 and (score := roc_auc_score(truth, scores(checked))) > best:
                best, result = score, scores(torch.tensor(case.pairs.to_numpy().T)).numpy()
    return result
