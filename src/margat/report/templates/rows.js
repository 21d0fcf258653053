// The rows that the views refer to. Each is its table's number, its key if it has an id, and its cells.
const keyOf = (row) => data.texts[data.rows[row][1]];
const tableOf = (row) => data.tables[data.rows[row][0]];
const labelOf = (row) => data.texts[data.marks[row]?.[0]];
const predictionOf = (row) => data.texts[data.marks[row]?.[1]];
const colourOf = (row) => data.marks[row]?.[2] ?? data.palette.length - 1;

function cellsOf(row) {
  const { columns, time, links } = tableOf(row);
  return columns.map((name, place) => {
    const value = data.texts[data.rows[row][2 + place]];
    return { name, value, isTime: place === time, key: links[place] === null ? null : links[place] + value };
  });
}

// A row that the page can't open says so, and leads to the command that explains it.
function addReference(parent, row) {
  const link = addLink(parent, keyOf(row));
  if (openable.has(keyOf(row))) return;
  link.classList.add("left-out");
  add(parent, "span", { class: "small" }, " (left out)");
}

function addValue(parent, cell) {
  if (!openable.has(cell.key)) return parent.append(cell.value || "–");
  addLink(parent, cell.key).textContent = cell.value;
}

const MOST_IN_BRIEF = 6;

// By its date, its id if it has one, its label and its first cells. A link that only leads back is left out.
function addInBrief(parent, row, viewed) {
  const cells = cellsOf(row).filter((cell) => cell.value);
  const time = cells.find((cell) => cell.isTime);
  const leadsBack = (cell) => (viewed === cell.key || viewed.startsWith(`${cell.key}@`)) && cells.filter((each) => each.key !== null).length === 1;
  if (time) add(parent, "b", {}, `${time.value} `);
  if (keyOf(row)) addReference(parent, row);
  else parent.append(tableOf(row).name);
  if (labelOf(row)) parent.append(`, labelled ${labelOf(row)}`);
  const others = cells.filter((cell) => !cell.isTime && !leadsBack(cell));
  others.slice(0, MOST_IN_BRIEF).forEach((cell, place) => {
    parent.append(`${place ? "," : ":"} ${cell.name} `);
    addValue(parent, cell);
  });
}
