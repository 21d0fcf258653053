// The drawing of one node with its neighbours around it.
const LONGEST_NAME = 13;

// Long ids often differ only in a small part, so what all of them begin or end with is left out.
function shortNames(ids) {
  const long = ids.filter((id) => id.length > LONGEST_NAME);
  const shared = (at) => long.length > 1 && long.every((id) => id.at(at) !== undefined && id.at(at) === long[0].at(at));
  const room = Math.min(...long.map((id) => id.length)) - 1;
  let [start, end] = [0, 0];
  while (start < room && shared(start)) start++;
  while (start + end < room && shared(-1 - end)) end++;
  return ids.map((id) => {
    if (id.length <= LONGEST_NAME) return id;
    const core = id.slice(start, id.length - end);
    const cut = core.length > LONGEST_NAME ? `${core.slice(0, 6)}…${core.slice(-6)}` : core;
    return (start ? "…" : "") + cut + (end ? "…" : "");
  });
}

function drawNode(node, x, y, radius) {
  const fill = data.palette[data.colours[node]];
  const circle = add(byId("star"), "circle", { cx: x, cy: y, r: radius, fill, stroke: "#3e4c59" });
  add(circle, "title", {}, data.ids[node]);
  circle.addEventListener("click", () => openId(data.ids[node], byId("browser-title")));
}

function drawLegend(nodes) {
  byId("legend").replaceChildren();
  for (const colour of [...new Set(nodes.map((node) => data.colours[node]))].sort((a, b) => a - b)) {
    const item = add(byId("legend"), "li");
    add(item, "span", { class: "swatch", style: `background: ${data.palette[colour]}` });
    item.append(data.legend[colour]);
  }
}

function drawStar(node, links) {
  const star = byId("star");
  star.replaceChildren();
  const size = (link) => Math.abs((links[0].effect === null ? link.weight : link.effect) ?? 0);
  const largest = Math.max(1e-9, ...links.map(size));
  const names = shortNames(links.map((link) => data.ids[link.other]));
  links.forEach((link, place) => {
    const angle = (2 * Math.PI * place) / links.length;
    const [x, y] = [120 * Math.cos(angle), 140 * Math.sin(angle)];
    const look = link.suspect ? { stroke: "#b42318", "stroke-dasharray": "6 4" } : { stroke: "#7b8794" };
    add(star, "line", { x2: x, y2: y, "stroke-width": 1.5 + (7 * size(link)) / largest, ...look });
    drawNode(link.other, x, y, 9);
    const anchor = Math.abs(x) < 10 ? "middle" : x > 0 ? "start" : "end";
    add(star, "text", { x: 1.12 * x, y: 1.14 * y + 4, "text-anchor": anchor }, names[place]);
  });
  drawNode(node, 0, 0, 15);
  drawLegend([node, ...links.map((link) => link.other)]);
}
