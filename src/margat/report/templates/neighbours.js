// The table of one row's links.

// A row that the page can't open says so, and leads to the command that explains it.
function addReference(parent, row) {
  const link = addLink(parent, data.ids[row]);
  if (row < data.views.length) return;
  link.classList.add("left-out");
  add(parent, "span", { class: "small" }, " (left out)");
}

function addNeighbour(row, link) {
  const line = add(byId("neighbours"), "tr", link?.suspect ? { class: "suspect" } : {});
  const first = add(line, "td", { "data-title": "Neighbour" });
  if (link) addReference(first, row);
  else first.textContent = "(itself)";
  const remarks = [link?.kind, link?.suspect && "suspect link"].filter(Boolean);
  if (remarks.length) add(first, "small", {}, remarks.join(", "));
  const cells = {
    Label: data.labels[row],
    Prediction: data.predictions[row],
    Effect: link?.effect,
    Attention: link?.weight?.toFixed(3),
  };
  for (const [title, text] of Object.entries(cells)) add(line, "td", { "data-title": title }, text ?? "–");
}

function fillNeighbours(row, view) {
  const links = view.links.map(([other, kind, effect, weight, suspect]) => ({ other, kind, effect, weight, suspect }));
  byId("neighbours").replaceChildren();
  byId("around").hidden = !links.length;
  addNeighbour(row, null);
  for (const link of links) addNeighbour(link.other, link);
  drawStar(row, links);
  const isUnmeasured = links.length && links[0].effect === null && links[0].weight !== null;
  byId("extent").textContent =
    `It has ${view.degree.toLocaleString("en")} ${view.degree === 1 ? "link" : "links"}.` +
    (isUnmeasured ? " Their effects were not measured for this page, so they are in order of attention." : "");
}
