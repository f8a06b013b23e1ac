// A table of cells, each with its number and its age, and the list of the worst.
import { element, folded, keyed, note, span } from "./elements.js";
import { nodeLink, shortNames } from "./names.js";
import { age, ago, digits, rate, rateUnit, size } from "./units.js";

const LISTED = 4;
const SIGNS = { fine: "", unknown: "? ", low: "▽ ", slow: "▼ ", down: "✕ " };

// A map between nodes links to their pages, and knows which are silent. One of devices does not.
const link = (grid, index, view, ...content) =>
  grid.ofNodes ? nodeLink(grid.labels[index], view, ...content) : span("", ...content);

export const statusOf = (name, view) => view.nodes.get(name)?.status ?? "unknown";

// A good reading says nothing of a node that has since become unknown. A bad one still stands.
export function stateOf(grid, cell, view) {
  const doubted = grid.ofNodes && [cell.row, cell.column].some((end) => statusOf(grid.labels[end], view) === "unknown");
  return doubted && cell.state === "fine" ? "unknown" : cell.state;
}

export function caption(grid) {
  const facts = [rateUnit(grid.fastest)[0], grid.backend, grid.size && `${size(grid.size)} messages`];
  const otherSize = grid.cells.some((cell) => cell.link && cell.link.size_bytes !== grid.size);
  return facts.filter(Boolean).join(", ") + (otherSize ? " (* another size)" : "");
}

function describe(grid, cell, view) {
  const parts = cell.down ? ["a link is down"] : [];
  if (cell.link) {
    const reference = cell.expected ? `the expected ${rate(cell.expected)}` : "the median";
    const share = cell.down ? " on the others" : `, ${digits(cell.share * 100)} % of ${reference}`;
    parts.push(rate(cell.value) + share);
  }
  return `${parts.join("; ")}, ${cell.time ? ago(cell.time, view.now) : "age unknown"}${cell.lastKnown ? " (last known)" : ""}`;
}

function details(grid, cell, view) {
  const { link, row, column } = cell;
  const facts = link ? [`${link.src_device} → ${link.dst_device}`, size(link.size_bytes), link.transport] : [];
  const rail = link ? ` (${facts.filter(Boolean).join(", ")})` : "";
  return `${grid.labels[row]} → ${grid.labels[column]}: ${describe(grid, cell, view)}${rail}`;
}

export function head(grid, index, scope, text, view) {
  return element("th", { scope, title: grid.labels[index] }, link(grid, index, view, text));
}

// A cell links to the node that received, and so measured it.
export function number(grid, cell, view) {
  if (cell.row === cell.column) return element("td");
  if (cell.state === "unmeasured") return element("td", { className: cell.state, title: "not measured" }, "·");
  const state = stateOf(grid, cell, view);
  const star = cell.link?.size_bytes === grid.size ? "" : "*";
  const value = cell.link ? digits(cell.value / rateUnit(grid.fastest)[1]) + star : "down";
  const when = span("age", cell.time ? age(view.now - cell.time) : "age ?");
  const content = link(grid, cell.column, view, span("value", SIGNS[state] + value), " ", when);
  // The headings have the same links, so the keyboard need not stop at every cell.
  content.tabIndex = -1;
  return element("td", { className: cell.lastKnown ? `${state} last-known` : state, title: details(grid, cell, view) }, content);
}

export function square(grid, view) {
  const names = shortNames(grid.labels);
  const rows = grid.labels.map((label, row) => {
    const cells = names.map((_, column) => number(grid, grid.at(row, column), view));
    return keyed(label, element("tr", {}, head(grid, row, "row", names[row], view), ...cells));
  });
  const heads = element("tr", {}, element("td"), ...names.map((name, i) => head(grid, i, "col", name, view)));
  const map = element("table", { className: "heat" }, element("thead", {}, heads), element("tbody", {}, ...rows));
  const tight = names.length > 8;
  map.classList.toggle("tight", tight);
  map.classList.toggle("upright", names.some((name) => name.length > (tight ? 5 : 9)));
  return [
    note(`From row to column, with each reading's age: ${caption(grid)}.`, example(grid.labels, names)),
    element("div", { className: "scroll" }, map),
  ];
}

export const example = (names, short) => short[0] !== names[0] && ` “${short[0]}” is ${names[0]}.`;

export function worst(grid, view) {
  const wanted = (cell) => !grid.ofNodes || [cell.row, cell.column].some((end) => view.filter.node(grid.labels[end]));
  const poor = grid.cells.filter((cell) => cell.state !== "fine" && wanted(cell));
  const items = poor.slice(0, 100).map((cell) => {
    const [from, to] = [cell.row, cell.column].map((end) => link(grid, end, view, grid.labels[end]));
    const line = element("p", { className: "poor" }, from, " → ", to, `: ${describe(grid, cell, view)}`);
    return keyed([grid.labels[cell.row], grid.labels[cell.column]], line);
  });
  return [...folded(items, LISTED), poor.length > items.length && note(`These are the worst ${items.length} of ${poor.length}.`)];
}
