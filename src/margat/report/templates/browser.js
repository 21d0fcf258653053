// Opens the node that the address names, so that Back, a reload and a shared link all work.
const openable = new Map(data.ids.slice(0, data.links.length).map((id, node) => [id, node]));

function addRow(node, link) {
  const row = add(byId("neighbours"), "tr", link?.suspect ? { class: "suspect" } : {});
  const first = add(row, "td", { "data-title": "Neighbour" });
  if (link) add(first, "a", { class: "node", href: addressOf(data.ids[node]) }, data.ids[node]);
  else first.textContent = "(itself)";
  const remarks = [link?.kind, link?.suspect && "suspect link"].filter(Boolean);
  if (remarks.length) add(first, "small", {}, remarks.join(", "));
  const cells = {
    Label: data.labels[node],
    Prediction: data.predictions[node],
    Effect: link?.effect,
    Attention: link?.weight?.toFixed(3),
  };
  for (const [title, text] of Object.entries(cells)) add(row, "td", { "data-title": title }, text ?? "–");
}

function describe(node) {
  const [id, label, predicted] = [data.ids[node], data.labels[node], data.predictions[node]];
  if (predicted === null) return `${id} is of a table that is not predicted.`;
  const labelled = label === null ? "has no label" : `is labelled ${label || "with none"}`;
  return `${id} ${labelled}, and is predicted to be ${predicted || "none"} (${data.certainty[node]}).`;
}

function show(id) {
  const node = openable.get(id);
  byId("neighbours").replaceChildren();
  byId("view").hidden = node === undefined;
  byId("extent").textContent = "";
  if (node === undefined) {
    byId("found").textContent = `${id} is not on this page.`;
    return;
  }
  const links = data.links[node].map(([other, effect, weight, suspect, kind]) => ({ other, effect, weight, suspect, kind }));
  byId("found").textContent = describe(node);
  addRow(node, null);
  for (const link of links) addRow(link.other, link);
  drawStar(node, links);
  const unmeasured = data.degrees[node] > 0 && links[0].effect === null;
  byId("extent").textContent =
    `It hears from ${data.degrees[node]} links.` +
    (unmeasured ? " Their effects were not measured for this page, so they are in order of attention." : "");
}

function idInAddress() {
  if (!location.hash.startsWith("#node=")) return null;
  const text = location.hash.slice("#node=".length);
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // typed by hand, with a bare %
  }
}

function follow() {
  const id = idInAddress();
  if (id === null) return location.hash || show(data.ids[0]);
  byId("search").value = id;
  show(id);
  byId("browser-title").focus();
  byId("browser").scrollIntoView();
}

byId("search").addEventListener("input", () => {
  const text = byId("search").value.trim();
  const near = [...openable.keys()].filter((id) => id.toLowerCase().includes(text.toLowerCase())).slice(0, 20);
  byId("matches").replaceChildren(...near.map((id) => new Option(id)));
  if (text) show(text);
});
byId("finder").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = addressOf(byId("search").value.trim());
  follow();
});
// A link to the node that is open already changes no address.
document.addEventListener("click", (event) => event.target.hash === location.hash && location.hash && follow());
window.addEventListener("hashchange", follow);
show(data.ids[0]);
follow();
