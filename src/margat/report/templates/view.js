// One row: its reasons, its own columns and its timeline.
const openable = new Map(
  data.views.map(([row, suffix, sentence, reasons, counts, events, links]) => [
    keyOf(row) + data.texts[suffix],
    { row, sentence, reasons, counts, events, links },
  ]),
);

// A row to predict may be named with its table too.
function plainId(id) {
  const prefix = `${data.main?.replace(" (values)", "")}/`.toLowerCase();
  return id.toLowerCase().startsWith(prefix) ? id.slice(prefix.length) : id;
}

function describe(id) {
  return openable.has(id) ? data.texts[openable.get(id).sentence].replace("\0", () => id) : absence(id);
}

function fillReasons(id, view) {
  byId("reasons-title").textContent = view.row in data.marks ? "The reasons" : "What is linked to it";
  byId("effects").hidden = !(view.row in data.marks);
  byId("reasons").replaceChildren();
  for (const [effect, text, ...rows] of view.reasons) {
    const item = add(byId("reasons"), "li");
    if (effect) add(item, "b", {}, `${data.texts[effect].replace("-", "−")} `);
    item.append(data.texts[text]);
    for (const row of rows) addInBrief(add(item, "small"), row, id);
  }
  if (!view.reasons.length) add(byId("reasons"), "li", {}, "Nothing stands out.");
}

function fillCells(view) {
  const cells = cellsOf(view.row);
  byId("own-columns").hidden = !cells.length;
  byId("cells").replaceChildren();
  for (const cell of cells) {
    add(byId("cells"), "dt", {}, cell.name);
    addValue(add(byId("cells"), "dd"), cell);
  }
}

function fillView(id) {
  const view = openable.get(id);
  fillReasons(id, view);
  fillCells(view);
  byId("extent").textContent = data.texts[view.counts];
  byId("history").hidden = !view.events.length;
  byId("timeline").replaceChildren();
  for (const row of view.events) addInBrief(add(byId("timeline"), "li"), row, id);
  fillNeighbours(view);
}
