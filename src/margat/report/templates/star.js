// The drawing of one node with its neighbours around it.
const LONGEST_NAME = 13;

// Long ids often differ only in a small part, so what all that begin alike begin or end with is left out.
function shortNames(ids) {
  return ids.map((id) => {
    if (id.length <= LONGEST_NAME) return id;
    const alike = ids.filter((other) => other.length > LONGEST_NAME && other.startsWith(id.slice(0, 4)));
    const shared = (at) => alike.length > 1 && alike.every((other) => other.at(at) === id.at(at));
    const room = Math.min(...alike.map((other) => other.length)) - 1;
    let [start, end] = [0, 0];
    while (start < room && shared(start)) start++;
    while (start + end < room && shared(-1 - end)) end++;
    const core = id.slice(start, id.length - end);
    const cut = core.length > LONGEST_NAME ? `${core.slice(0, 6)}…${core.slice(-6)}` : core;
    return (start ? "…" : "") + cut + (end ? "…" : "");
  });
}

function drawNode(node, x, y, radius) {
  const fill = data.palette[colourOf(node)];
  const circle = add(byId("star"), "circle", { cx: x, cy: y, r: radius, fill, stroke: "#3e4c59" });
  add(circle, "title", {}, keyOf(node));
  circle.addEventListener("click", () => openId(keyOf(node), byId("browser-title")));
}

function drawLegend(nodes) {
  byId("legend").replaceChildren();
  for (const colour of [...new Set(nodes.map(colourOf))].sort((a, b) => a - b)) {
    const item = add(byId("legend"), "li");
    add(item, "span", { class: "swatch", style: `background: ${data.palette[colour]}` });
    item.append(data.legend[colour]);
  }
}

function drawStar(node, links) {
  const star = byId("star");
  star.replaceChildren();
  const size = (link) => link.weight ?? 0;
  const largest = Math.max(1e-9, ...links.map(size));
  const names = shortNames(links.map((link) => keyOf(link.other)));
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
