// One source's likeliest targets, and its own links.
const openable = new Map(data.sources);
const plainId = (id) => id;

function describe(id) {
  if (!openable.has(id)) return `${id} is not on this page.`;
  const { cells, links } = openable.get(id);
  return `${id}${cells && ` (${cells})`} has ${links.count.toLocaleString("en")} links so far.`;
}

const addName = (parent, id) => (data.oneTable && openable.has(id) ? addLink(parent, id) : add(parent, "span", {}, id));

function fillView(id) {
  const { best, links } = openable.get(id);
  byId("targets").replaceChildren();
  for (const [target, score, reasons, cells] of best) {
    const row = add(byId("targets"), "tr");
    const first = add(row, "td", { "data-title": "Target" });
    addName(first, target);
    if (cells) add(first, "small", {}, cells);
    add(row, "td", { "data-title": "Score" }, score);
    add(row, "td", { class: "words" }, `${reasons}.`);
  }
  byId("own").replaceChildren();
  links.ids.forEach((other, place) => {
    const item = add(byId("own"), "li", {}, links.times ? `${links.times[place]}: ` : "");
    addName(item, other);
  });
  const more = links.count - links.ids.length;
  if (more) add(byId("own"), "li", {}, `and ${more.toLocaleString("en")} ${links.times ? "earlier" : "more"}`);
}
