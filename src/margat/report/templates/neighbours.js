// The table of one row's links.
function addNeighbour(row, link) {
  const line = add(byId("neighbours"), "tr", link?.suspect ? { class: "suspect" } : {});
  const first = add(line, "td", { "data-title": "Linked to" });
  if (link) addReference(first, row);
  else first.textContent = "(itself)";
  const remarks = [link?.kind, link?.suspect && "suspect link"].filter(Boolean);
  if (remarks.length) add(first, "small", {}, remarks.join(", "));
  const cells = { Label: labelOf(row), Prediction: predictionOf(row) };
  if (byId("around").dataset.attention) cells.Attention = link?.weight?.toFixed(3);
  for (const [title, text] of Object.entries(cells)) add(line, "td", { "data-title": title }, text || "–");
}

function fillNeighbours(view) {
  const links = view.links
    .map(([other, kind, weight, suspect]) => ({ other, kind: data.texts[kind], weight, suspect }))
    .filter((link) => keyOf(link.other));
  byId("neighbours").replaceChildren();
  byId("links").hidden = !links.length;
  addNeighbour(view.row, null);
  for (const link of links) addNeighbour(link.other, link);
  drawStar(view.row, links);
}
