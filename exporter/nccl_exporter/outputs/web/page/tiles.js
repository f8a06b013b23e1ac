// A tile for each node. In a large fleet a node measures a few partners, and the square of all
// pairs would be mostly empty.
import { element, keyed, note, span } from "./elements.js";
import { card } from "./fleet.js";
import { caption, example, head, number, stateOf, statusOf } from "./heatmap.js";
import { badge, isShared, look, nodeLink, shortNames } from "./names.js";
import { age, words } from "./units.js";

const PARTNERS_IN_A_COLUMN = 4;
const MEANINGS = {
  down: "down",
  slow: "under 70 %",
  low: "at 70 to 90 %",
  unknown: "with an unknown node",
  fine: "at 90 % or more",
};

export function tiles(grid, view) {
  const cellsOf = grid.labels.map(() => []);
  for (const cell of grid.cells) {
    cellsOf[cell.row].push(cell);
    cellsOf[cell.column].push(cell);
  }
  const names = shortNames(grid.labels, 0);
  const shown = [...grid.labels.keys()].filter((index) => view.filter.node(grid.labels[index]));
  // All tiles are one stop for the Tab key, and the arrow keys move among them.
  const stop = shown.find((index) => grid.labels[index] === view.current) ?? shown[0];
  const items = shown.flatMap((index) => [
    Object.assign(tile(grid, index, names[index], cellsOf[index], view), { tabIndex: index === stop ? 0 : -1 }),
    grid.labels[index] === view.chosen && partners(grid, index, cellsOf[index], view),
  ]);
  const all = element("div", { className: "tiles" }, ...items);
  all.style.setProperty("--letters", Math.max(4, ...names.map((name) => name.length)));
  const how = "A tile has a node's status, its fault or the age of its newest reading, and a bar of its links. Choose one for its findings, numbers and page.";
  return [note(how, example(grid.labels, names)), all];
}

// Returns the tile that a key leads to from this one, if any.
export function tileAfterKey(from, key) {
  const all = [...from.parentNode.querySelectorAll(":scope > button")];
  const column = all.filter((each) => each.offsetLeft === from.offsetLeft);
  const beside = (list, step) => list[list.indexOf(from) + step];
  const steps = { ArrowLeft: beside(all, -1), ArrowRight: beside(all, 1), ArrowUp: beside(column, -1), ArrowDown: beside(column, 1) };
  return { ...steps, Home: all[0], End: all.at(-1) }[key];
}

const findingsOf = (name, view) => view.fleet.findings.filter((each) => !isShared(each) && [each.node, each.peer_node].includes(name));

// A culprit's tile changes as a whole; each of its partners shows one bad piece in its bar.
function tile(grid, index, short, cells, view) {
  const name = grid.labels[index];
  const status = statusOf(name, view);
  const states = cells.map((cell) => stateOf(grid, cell, view));
  const bar = span("bar");
  const counts = [];
  for (const [state, meaning] of Object.entries(MEANINGS)) {
    const count = states.filter((each) => each === state).length;
    if (!count) continue;
    bar.appendChild(span(state)).style.flexGrow = count;
    counts.push(`${count} ${meaning}`);
  }
  const newest = Math.max(0, ...cells.map((cell) => cell.time ?? 0));
  const { className, sign } = look(status);
  const faults = findingsOf(name, view).map((each) => [each.component === "link" ? "link" : each.device, words(each.reason)]);
  const title = `${[`${name} is ${status}`, ...faults.map((each) => each.join(" ").trim())].join("; ")}; links: ${counts.join(", ") || "not measured"}`;
  const button = element(
    "button",
    { type: "button", value: name, className, title, ariaLabel: title, ariaExpanded: `${name === view.chosen}` },
    span("value", status === "healthy" ? short : `${sign} ${short}`),
    span("age", faults.length ? faults[0][1] : newest ? age(view.now - newest) : "·"),
    bar,
  );
  return keyed(name, button);
}

function partners(grid, own, cells, view) {
  const name = grid.labels[own];
  const others = [...new Set(cells.map((cell) => (cell.row === own ? cell.column : cell.row)))];
  const names = shortNames(grid.labels);
  const rows = others.map((other) => {
    const [to, from] = [grid.at(own, other), grid.at(other, own)].map((cell) => number(grid, cell, view));
    return keyed(grid.labels[other], element("tr", {}, head(grid, other, "row", names[other], view), to, from));
  });
  const tables = [];
  while (rows.length) {
    const heads = element("tr", {}, ...["", "to", "from"].map((text) => element("th", { scope: "col" }, text)));
    const body = element("tbody", {}, ...rows.splice(0, PARTNERS_IN_A_COLUMN));
    tables.push(element("table", { className: "heat tight" }, element("thead", {}, heads), body));
  }
  const { why, last_success: last } = view.nodes.get(name) ?? { why: "It was not asked, or did not answer." };
  return element(
    "div",
    { className: "chosen" },
    element("h3", {}, nodeLink(name, view), " ", badge(statusOf(name, view))),
    why && element("p", {}, why, last && ` Its evidence is ${age(view.now - last)} old.`),
    ...findingsOf(name, view).map((each) => card(each, view)),
    note(others.length ? `With its partners, worst first: ${caption(grid)}.` : "No link has been measured."),
    element("div", { className: "partners" }, ...tables),
  );
}
