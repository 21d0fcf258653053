"""Which nodes the two ends of a link are: of one set or of two, and perhaps the very same."""

import numpy as np
import polars as pl
import pytest
from helpers import clubs, command, pair_frame

from margat import LinkPredictor, MargatWarning, read_graph

pytestmark = [pytest.mark.filterwarnings("ignore::margat.MargatWarning"), pytest.mark.usefixtures("few_pairs")]
FIRST, SECOND = np.random.default_rng(0).integers([[40], [60]], size=(2, 400))


def inspected(tmp_path, frame, *options, header=True):
    frame.write_csv(tmp_path / "edges.csv", include_header=header)
    return command("inspect", "--edges", tmp_path / "edges.csv", "--predict-links", "--json", *options)


@pytest.mark.parametrize(
    ("options", "header"), [((), True), (("--source", "user", "--target", "item"), True), ((), False)]
)
def test_the_user_settles_whether_numbers_in_both_columns_are_the_same_nodes(tmp_path, options, header):
    said = inspected(tmp_path, pl.DataFrame({"user": FIRST, "item": SECOND}), *options, header=header)
    first, second = ("user", "item") if header else ("column_1", "column_2")
    assert said.status == 2 and f'--for-each {first} --predict "list({second})"' in said.err
    about = command("inspect", tmp_path / "edges.csv", "--for-each", first, "--predict", f"list({second})", "--json")
    assert (about.json["links"]["sources"], about.json["links"]["targets"]) == (40, 60)


def test_ends_are_one_set_where_their_names_or_their_words_say_so_and_two_where_they_share_nothing(tmp_path):
    def sizes(frame, **keywords):
        about = inspected(tmp_path, frame, **keywords).json["links"]
        return about["sources"], about["targets"]

    for names in ("from,to", "id_1,id_2", "Sender,Receiver", "from_user,to_user", "payee,payer", "user_id,friend_id"):
        assert sizes(pl.DataFrame([FIRST, SECOND], names.split(","))) == (60, 60)
    assert sizes(pl.DataFrame([FIRST, SECOND]).filter(FIRST != SECOND), header=False) == (60, 60)
    assert sizes(pl.DataFrame({"boss": FIRST, "clerk": SECOND}).select(pl.all().cast(str) + "th")) == (60, 60)
    assert sizes(pl.DataFrame({"user": FIRST, "item": 100 + SECOND})) == (40, 60)


def test_only_items_are_recommended_to_users():
    plays = pl.DataFrame({"user": FIRST, "item": 100 + SECOND})
    best = LinkPredictor("trees").fit(read_graph(edges=plays, predict_links=True)).recommend(plays)
    assert set(best["source"].cast(int)) == set(FIRST) and set(best["target"].cast(int)) <= set(plays["item"])


def test_messages_to_oneself_are_learned_like_any_other(tmp_path):
    """A quarter of the senders write half their messages to themselves."""
    random = np.random.default_rng(0)
    senders = random.integers(60, size=2000)
    others = senders // 6 * 6 + (senders + random.integers(1, 6, 2000)) % 6
    receivers = np.where((senders % 4 == 0) & (random.random(2000) < 0.5), senders, others)
    messages = pl.DataFrame({"sender": senders, "receiver": receivers, "time": np.arange(2000)})
    graph = read_graph(edges=messages, time="time", directed=True, predict_links=True)
    LinkPredictor("trees").fit(graph, out=tmp_path / "run")
    model, everyone = LinkPredictor.load(tmp_path / "run"), np.arange(60)
    best = model.recommend(messages, top=1, reasons=True).filter(pl.col("source") == pl.col("target"))
    assert set(best["source"].cast(int)) == set(everyone[::4])
    assert f"{((senders == 0) & (receivers == 0)).sum()} occasions" in best.filter(source="0")["reasons"][0]
    scores = model.predict(messages, pair_frame(everyone, everyone))["score"].to_numpy()
    assert scores[::4].mean() == pytest.approx(0.5, abs=0.2) and np.delete(scores, everyone[::4]).max() < 0.05
    assert len(model.audit(messages)) == messages.n_unique(["sender", "receiver"])


def test_a_missing_link_of_a_node_to_itself_is_found_and_a_known_one_is_not_recommended(club_run):
    edges, looped = clubs(120)[1], [f"n{node}" for node in range(5, 120)]
    edges = pl.concat([edges, pair_frame(looped, looped)])
    best = LinkPredictor("trees").fit(read_graph(edges=edges, predict_links=True)).recommend(edges, top=3)
    assert set(best.filter(pl.col("source") == pl.col("target"))["source"]) == {f"n{node}" for node in range(5)}
    with pytest.warns(MargatWarning, match="115 rows link a node to itself"):
        tables = {"nodes": club_run[0] / "nodes.csv", "edges": edges.with_columns(cost=0.0)}
        LinkPredictor.load(club_run[0] / "run").recommend(tables, ["n0"])
