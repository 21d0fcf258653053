// Users' text reaches the page only through textContent, value and encoded addresses.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function add(parent, tag, attributes = {}, text = undefined) {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return element;
}

const addressOf = (id) => `#node=${encodeURIComponent(id).replaceAll("%2F", "/")}`;
const addLink = (parent, id) => add(parent, "a", { class: "node", href: addressOf(id) }, id);

// The command that explains an id, quoted so that a shell takes it as text.
function commandFor(id) {
  const word = /^\w[\w./@:-]*$/.test(id) ? id : `'${id.replaceAll("'", "'\\''")}'`;
  return `margat explain RUN --node ${word}`;
}

// An id that doesn't exist is told from one that was left out, wherever the page can know.
function absence(id) {
  const [opened, all] = [data.opened, data.of].map((count) => count.toLocaleString("en"));
  if (data.opened === data.of) return `${id} is none of the ${all} ${data.noun} that have a prediction.`;
  return `${id} is not on this page, which holds only ${opened} of the ${all} ${data.noun}.`;
}
