// One row: its reasons, its own columns and its timeline.
const openable = new Map(data.ids.slice(0, data.views.length).map((id, row) => [id, row]));
const named = new Set(data.ids);

// A row to predict may be named with its table too.
function plainId(id) {
  const prefix = `${data.main?.replace(" (values)", "")}/`;
  return !named.has(id) && id.startsWith(prefix) ? id.slice(prefix.length) : id;
}

function describe(id) {
  if (openable.has(id)) return `${id} ${data.views[openable.get(id)].sentence}`;
  return named.has(id) ? `${id} was left out of this page, to keep it small.` : `${id} is not on this page.`;
}

function fillReasons(id, view) {
  const isPredicted = data.predictions[openable.get(id)] !== null;
  const aim = view.toward ? `The reasons for ${view.toward}` : "The reasons";
  byId("reasons-title").textContent = isPredicted ? aim : "What is linked to it";
  byId("reasons").replaceChildren();
  for (const [text, effect, rows] of view.reasons ?? []) {
    const item = add(byId("reasons"), "li");
    if (effect !== null) add(item, "b", {}, `${effect > 0 ? "+" : "−"}${Math.abs(effect)} `);
    item.append(text);
    const cited = add(item, "small");
    rows.forEach((row, place) => {
      cited.append(place ? ", " : "See ");
      addReference(cited, row);
    });
  }
  if (view.reasons?.length) return;
  const item = add(byId("reasons"), "li", {}, view.reasons ? "Nothing stands out." : "They were left out of this page. This gives them: ");
  if (!view.reasons) add(item, "code", {}, commandFor(id));
}

function fillCells(view) {
  byId("own-columns").hidden = !view.cells.length;
  byId("cells").replaceChildren();
  for (const [name, value] of view.cells) {
    add(byId("cells"), "dt", {}, name);
    add(byId("cells"), "dd", {}, value || "–");
  }
}

function fillTimeline(view) {
  byId("history").hidden = !view.events.length;
  byId("timeline").replaceChildren();
  for (const [time, row, other] of view.events) {
    const item = add(byId("timeline"), "li");
    add(item, "b", {}, `${time} `);
    // Its cells are here, so a row that can't be opened needs no link.
    if (row < data.views.length) addReference(item, row);
    else item.append(data.ids[row]);
    if (other !== null) {
      item.append(" with ");
      addReference(item, other);
    }
    if (data.briefs[row]) item.append(`: ${data.briefs[row]}`);
  }
  const earlier = view.eventCount - view.events.length;
  if (earlier > 0) add(byId("timeline"), "li", {}, `and ${earlier.toLocaleString("en")} earlier`);
}

function fillView(id) {
  const view = data.views[openable.get(id)];
  fillReasons(id, view);
  fillCells(view);
  fillTimeline(view);
  fillNeighbours(openable.get(id), view);
}
