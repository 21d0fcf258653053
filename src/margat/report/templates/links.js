// One source's likeliest targets, and its own links.
const openable = new Map(data.sources);
const plainId = (id) => id;

function describe(id) {
  if (!openable.has(id)) return `${id} is not on this page.`;
  return `${id} has ${openable.get(id).links.count.toLocaleString("en")} links so far.`;
}

const addName = (parent, id) => (data.oneTable && openable.has(id) ? addLink(parent, id) : add(parent, "span", {}, id));

function fillView(id) {
  const { best, links } = openable.get(id);
  byId("targets").replaceChildren();
  for (const [target, score, reasons] of best) {
    const row = add(byId("targets"), "tr");
    addName(add(row, "td", { "data-title": "Target" }), target);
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
