// Users' text reaches the page only through textContent and value.
const data = JSON.parse(document.getElementById("data").textContent);
const [search, matches, found, star, table] = ["search", "matches", "found", "star", "neighbours"].map(
  (id) => document.getElementById(id),
);
const searchable = data.ids.slice(0, data.links.length);

function add(parent, tag, attributes, text) {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return element;
}

function dot(node, x, y, radius) {
  const circle = add(star, "circle", { cx: x, cy: y, r: radius, fill: data.palette[data.colour[node]] });
  add(circle, "title", {}, [data.ids[node], data.predictions[node]].filter((text) => text !== null).join(": "));
  circle.addEventListener("click", () => look(data.ids[node]));
}

function show(node) {
  star.replaceChildren();
  table.replaceChildren();
  const links = data.links[node];
  const others = links.filter(([other]) => other !== node);
  const heaviest = Math.max(1e-6, ...others.map(([, weight]) => weight));
  others.forEach(([other, weight], place) => {
    const angle = (2 * Math.PI * place) / others.length;
    const [x, y] = [150 * Math.cos(angle), 150 * Math.sin(angle)];
    const stroke = { stroke: "#7b8794", "stroke-width": 0.5 + (9 * weight) / heaviest, "stroke-dasharray": weight ? "none" : "4" };
    add(star, "line", { x2: x, y2: y, ...stroke });
    dot(other, x, y, 10);
    const anchor = Math.abs(x) < 10 ? "middle" : x > 0 ? "start" : "end";
    add(star, "text", { x: 1.11 * x, y: 1.14 * y + 4, "text-anchor": anchor }, data.ids[other].slice(0, 16));
  });
  dot(node, 0, 0, 16);
  for (const [other, weight] of links) {
    const row = add(table, "tr", {});
    for (const text of [other === node ? "(itself)" : data.ids[other], data.labels[other] ?? "", data.predictions[other] ?? ""]) {
      add(row, "td", {}, text);
    }
    add(row, "td", { class: "n" }, weight.toFixed(3));
  }
  const predicted = data.predictions[node];
  const verdict = predicted === null ? "is of a table that is not predicted" : `is predicted to be ${predicted} (${data.certainty[node]})`;
  found.textContent =
    `${data.ids[node]} ${verdict}. ` +
    `It has ${data.degrees[node]} neighbours; a uniform weight would be ${(1 / (data.degrees[node] + 1)).toFixed(3)}.`;
}

function look(text) {
  search.value = text;
  const near = searchable.filter((id) => id.toLowerCase().includes(text.trim().toLowerCase())).slice(0, 20);
  matches.replaceChildren(...near.map((id) => new Option(id)));
  const node = searchable.indexOf(near.length === 1 ? near[0] : text.trim());
  if (node >= 0) return show(node);
  star.replaceChildren();
  table.replaceChildren();
  found.textContent = near.length ? "Several ids match. Keep typing." : "No node on this page has that id.";
}

search.addEventListener("input", () => look(search.value));
for (const button of document.querySelectorAll("button.node")) {
  button.addEventListener("click", () => {
    look(button.textContent);
    search.scrollIntoView();
  });
}
look(searchable[0]);
