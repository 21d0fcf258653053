"""A network's contributions: how far each number lies from the usual, times the slope half way there.

Its reading of single linked rows has no such numbers, and is left to `Attribution`.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from margat._arrays import Matrix
from margat.analysis.members import inputs_read, of_terms
from margat.analysis.peers import Peers
from margat.database import Examples
from margat.features.encoded import EncodedDatabase
from margat.features.tensors import features_and_labels, own_features
from margat.graph.adjacency import Adjacency
from margat.models.history import HistoryNetwork
from margat.models.linear import main_output
from margat.models.neighbourhood import affordable_fanouts
from margat.models.network import GraphNetwork
from margat.models.own import OwnFeatures
from margat.models.predictor import Predictor
from margat.nn.linear import Products, product
from margat.training.blocks import hop_block
from margat.training.history import CHUNK, Cells
from margat.training.sampler import Hop, Sampler

_MOST_EDGES = 1 << 21  # in one hop; beyond this the outer hops are sampled
_MOST_PEERS = 500


def _widened(member: HistoryNetwork, peers: Peers, values: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """From values of the peers' inputs to those of the network's; and where the peers have those that it uses."""
    (offered, used, typical), known = inputs_read(member), {each: place for place, each in enumerate(peers.inputs)}
    places, x = [known[offered[place]] for place in used], np.tile(typical, (len(values), 1))
    x[:, used] = values[:, places]
    return x, places


def _chunks(count: int) -> list[np.ndarray]:
    return np.split(np.arange(count), range(CHUNK, count, CHUNK))


@torch.no_grad()
def of_linked_rows(member: Predictor, peers: Peers, outputs: np.ndarray) -> np.ndarray | None:
    """Its `outputs` for the peers, less what `of_inputs` accounts for. None if it reads no linked row."""
    settings = member.reader.settings if isinstance(member, HistoryNetwork) else getattr(member, "settings", None)
    if isinstance(member, OwnFeatures) or (settings is not None and settings.model == "mlp"):
        return None
    if not isinstance(member, HistoryNetwork):
        return outputs
    usual = member.reader.cells(_widened(member, peers, peers.usual[None])[0])
    recent = member.reader.recent_rows(peers.encoded)
    inputs = (member.on_device(usual.at(0 * part), recent.of(peers.examples[part])) for part in _chunks(len(outputs)))
    return torch.cat([member.network(*each)[0].mean(0).cpu() for each in inputs]).numpy()


@torch.enable_grad()
def of_inputs(
    member: Predictor,
    encoded: EncodedDatabase,
    examples: Examples,
    peers: Peers,
    direction: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    """`[examples, inputs]`. Only the network for dated tables reads any."""
    result = np.zeros(values.shape)
    if not isinstance(member, HistoryNetwork):
        return result
    reader, (x, places) = member.reader, _widened(member, peers, np.vstack([peers.usual, values]))
    usual, x, recent, wide = x[0], x[1:], reader.recent_rows(encoded), np.zeros(x[1:].shape)
    for part in _chunks(len(x)):
        cells, start = reader.cells(x[part]), reader.cells(usual[None])
        halfway = [((ours + theirs) / 2).requires_grad_() for ours, theirs in zip(cells[:2], start[:2], strict=True)]
        inputs = member.on_device(Cells(halfway[0], halfway[1], cells.start), recent.of(examples[part]))
        outputs = member.network(*inputs)[0].mean(0)
        slopes = torch.autograd.grad(outputs.cpu(), halfway, torch.tensor(direction[part]).float())
        for ranks, slope, ours, theirs in zip((reader.own, reader.summarised), slopes, cells, start, strict=False):
            columns = np.r_[ranks.places, ranks.places[ranks.has_gaps]]
            np.add.at(wide, (part[:, None], columns), (slope * (ours - theirs))[:, :-1].numpy())
    if reader.start is not None:
        wide += of_terms(reader.start.predict, reader.start.places, x, usual, direction[:, main_output(reader.task)])
    result[:, places] = wide[:, inputs_read(member).used]
    return result


def _less_usual(encoded: EncodedDatabase, rows: np.ndarray, width: int, peers: Peers) -> Matrix:
    """The first `width` of these rows' scaled features, less the peers' medians."""
    scaler, some = encoded.scales.nodes, peers.examples.rows[:: 1 + len(peers.examples) // _MOST_PEERS]
    ours, theirs = scaler.apply(encoded.x[rows])[:, :width], scaler.apply(peers.encoded.x[some])[:, :width]
    if not sparse.issparse(ours):
        return ours - np.median(theirs, 0)
    usual, common = np.zeros(width, np.float32), np.flatnonzero(2 * (theirs != 0).sum(0) >= len(some))
    usual[common] = np.median(theirs[:, common].toarray(), 0)
    in_each_row = sparse.csr_array(np.ones((len(rows), 1), np.float32)) @ sparse.csr_array(usual[None])
    return sparse.csr_array(ours - in_each_row)


def _with_probes(hop: Hop, count: int) -> Hop:
    """A copy of each of the first `count` nodes comes first. It hears what the node hears, and none hears it.

    So one backward pass gives every copy's slopes in its own features, unmixed with its neighbours'.
    """
    pointer, sources = hop.adjacency.pointer.numpy(), hop.adjacency.sources.numpy()
    heard, owners = slice(pointer[count]), np.repeat(np.arange(count), np.diff(pointer[: count + 1]))
    of_probes = np.where(sources[heard] == owners, owners, sources[heard] + count)
    adjacency = Adjacency.from_arrays(
        np.r_[pointer[:count], pointer + pointer[count]],
        np.r_[of_probes, sources + count],
        hop.adjacency.num_sources + count,
    )
    return Hop(adjacency, np.r_[hop.entries[heard], hop.entries], np.r_[hop.false[heard], hop.false])


def _halfway(products: Tensor, weight: Tensor, deviations: Matrix) -> tuple[Tensor, Tensor]:
    """The first layer's products with the first rows half way to the usual; and those rows, which take a gradient."""
    count, width = deviations.shape
    back = torch.tensor(deviations @ weight.detach()[:, :width].cpu().numpy().T / 2, dtype=products.dtype)
    first = (products[:count].detach() - back.to(products.device)).requires_grad_()
    return torch.cat([first, products[count:].detach()]), first


def _of_rows(
    member: GraphNetwork | OwnFeatures,
    encoded: EncodedDatabase,
    rows: np.ndarray,
    deviations: Matrix,
    direction: np.ndarray,
) -> sparse.csr_array:
    if isinstance(member, OwnFeatures):
        weights, x, blocks = [member.path.first.weight], own_features(encoded, rows), None
    else:
        settings, random, weights = member.settings, np.random.default_rng(0), member.network.input_weights()
        fanouts = affordable_fanouts(encoded.database, rows, settings.layers, _MOST_EDGES)
        nodes, hops = Sampler(encoded.database).sample(rows, fanouts, random)
        nodes = np.r_[rows, nodes]
        blocks = [
            hop_block(encoded, settings, nodes, _with_probes(hop, len(rows)), random).to(weights[0].device)
            for hop in hops
        ]
        x = features_and_labels(encoded, nodes)
    x = x.to(weights[0].device)
    products, firsts = zip(*(_halfway(product(x, weight), weight, deviations) for weight in weights), strict=True)
    inputs = Products((x.shape[0], weights[0].shape[1]), dict(zip(weights, products, strict=True)))
    outputs = member.path(inputs) if isinstance(member, OwnFeatures) else member.network(inputs, blocks)[0]
    total = (outputs[: len(rows)].cpu() * torch.tensor(direction)).sum()
    slopes = torch.cat(torch.autograd.grad(total, firsts, allow_unused=True, materialize_grads=True), 1).cpu().numpy()
    joined = torch.cat(weights).detach()[:, : deviations.shape[1]].cpu().numpy()
    if not sparse.issparse(deviations):
        return sparse.csr_array(slopes @ joined * deviations)
    effects, by_feature = deviations.copy(), np.ascontiguousarray(joined.T)
    for slope, start, stop in zip(slopes, effects.indptr, effects.indptr[1:], strict=False):
        effects.data[start:stop] *= by_feature[effects.indices[start:stop]] @ slope
    return effects


@torch.enable_grad()
def of_features(
    member: Predictor, encoded: EncodedDatabase, examples: Examples, peers: Peers, direction: np.ndarray, width: int
) -> sparse.csr_array:
    """`[examples, width]`, for the features of their own rows."""
    if not width or not isinstance(member, GraphNetwork | OwnFeatures):
        return sparse.csr_array((len(examples), width))
    deviations, left = _less_usual(encoded, examples.rows, width, peers), np.ones(len(examples), bool)
    parts = []  # a labelled row is predicted with its half of the labels hidden
    for half in encoded.label_halves() if isinstance(member, GraphNetwork) else ():
        parts.append((encoded.hiding(half), np.flatnonzero(np.isin(examples.rows, half))))
        left[parts[-1][1]] = False
    parts = [(seen, places) for seen, places in [*parts, (encoded, np.flatnonzero(left))] if len(places)]
    effects = [
        _of_rows(member, seen, examples.rows[places], deviations[places], direction[places]) for seen, places in parts
    ]
    return sparse.csr_array(sparse.vstack(effects, "csr"))[np.argsort(np.concatenate([places for _, places in parts]))]
