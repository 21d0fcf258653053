// Opens the id that the address names, so that Back, a reload and a shared link all work.
// Each kind of page supplies `openable`, a Map by id, and the functions `plainId`, `describe` and `fillView`.
const byFoldedId = new Map();
for (const id of openable.keys()) {
  const folded = id.toLowerCase();
  if (!byFoldedId.has(folded)) byFoldedId.set(folded, id);
}
for (const id of openable.keys()) {
  const bare = id.slice(id.indexOf("/") + 1).toLowerCase();
  if (!byFoldedId.has(bare)) byFoldedId.set(bare, id);
}

// In any letter case, and with or without its table. An id of the table to predict comes first.
function resolved(given) {
  const id = [given, plainId(given)].find((each) => openable.has(each));
  return id ?? byFoldedId.get(given.toLowerCase()) ?? byFoldedId.get(plainId(given).toLowerCase()) ?? given;
}

function show(given) {
  const id = resolved(given);
  byId("found").textContent = describe(id);
  byId("view").hidden = !openable.has(id);
  byId("absent").hidden = openable.has(id);
  byId("command").textContent = commandFor(id);
  if (openable.has(id)) fillView(id);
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

// What had the focus is kept with the history's entry, as its place among all that can have it.
const focusable = () => [...document.querySelectorAll("a[href], input, button")];
const rememberFocus = (element) => history.replaceState({ focus: focusable().indexOf(element) }, "");

function follow() {
  const id = idInAddress();
  show(id || openable.keys().next().value);
  byId("preview").textContent = "";
  const earlier = focusable()[history.state?.focus];
  if (earlier) return earlier.focus();
  if (idInAddress() === null) return;
  byId("browser-title").focus();
  byId("browser").scrollIntoView();
}

function openId(id, from) {
  rememberFocus(from);
  if (id !== idInAddress()) return (location.hash = addressOf(id));
  history.replaceState(null, "");
  follow();
}

byId("search").addEventListener("input", () => {
  const typed = byId("search").value.trim();
  const text = resolved(typed);
  const near = [...openable.keys()].filter((id) => id.toLowerCase().includes(plainId(typed).toLowerCase())).slice(0, 20);
  byId("matches").replaceChildren(...near.map((id) => new Option(id)));
  const isUnfinished = near.length && !openable.has(text);
  byId("preview").textContent = text && !isUnfinished ? describe(text) : "";
});
byId("finder").addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = byId("search").value.trim();
  if (typed) openId(resolved(typed), byId("search"));
  else byId("preview").textContent = `Type an id, such as ${openable.keys().next().value}.`;
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (!link.hash.startsWith("#node=")) return rememberFocus(link);
  event.preventDefault();
  openId(decodeURIComponent(link.hash.slice("#node=".length)), link);
});
window.addEventListener("hashchange", follow);
follow();
