// One source's likeliest targets, and its own links.
const openable = new Map(data.sources.map(([id, cells, count, latest, best]) => [id, { cells, count, latest, best }]));
const plainId = (id) => id;

function describe(id) {
  if (!openable.has(id)) return absence(id);
  const { cells, count } = openable.get(id);
  return `${id}${cells && ` (${cells})`} has had ${count.toLocaleString("en")} ${count === 1 ? "link" : "links"} so far.`;
}

function addOther(parent, other) {
  const [id, description] = data.others[other];
  if (data.oneTable && openable.has(id)) addLink(parent, id);
  else add(parent, "span", {}, id);
  if (description) add(parent, "small", {}, description);
}

function fillView(id) {
  const { best, count, latest } = openable.get(id);
  byId("targets").replaceChildren();
  for (const [target, score, ...reasons] of best) {
    const row = add(byId("targets"), "tr");
    addOther(add(row, "td", { "data-title": byId("targets").parentNode.querySelector("th").textContent }), target);
    add(row, "td", { "data-title": "Score" }, score);
    add(row, "td", { class: "words" }, `${reasons.map((reason) => data.texts[reason]).join("; ")}.`);
  }
  byId("own").replaceChildren();
  for (const [other, time] of latest) addOther(add(byId("own"), "li", {}, time ? `${data.texts[time]}: ` : ""), other);
  if (count > latest.length) add(byId("own"), "li", {}, `and ${(count - latest.length).toLocaleString("en")} more`);
}
