// A table with numbers while they fit, and a tile for each node past that.
import { element, note } from "./elements.js";
import { digits, moment, rate, rateUnit, size } from "./units.js";

const MOST_IN_A_TABLE = 24;
const LISTED = 8;
const MEANINGS = { down: "down", slow: "under 70 %", low: "at 70 to 90 %", fine: "at 90 % or more" };
const SIGNS = { fine: "", low: "▽ ", slow: "▼ ", down: "✕ " };

export function heatmap(grid, whenEmpty) {
  if (!grid.cells.length) return [note(whenEmpty)];
  const small = grid.labels.length <= MOST_IN_A_TABLE;
  const facts = [rateUnit(grid.fastest)[0], grid.backend, grid.size && `${size(grid.size)} messages`];
  const otherSize = grid.cells.some((cell) => cell.link && cell.link.size_bytes !== grid.size);
  const caption = facts.filter(Boolean).join(", ") + (otherSize ? " (* another size)" : "");
  return [
    ...(small ? [note(`From row to column: ${caption}`), square(grid)] : [note(caption), ...tiles(grid)]),
    ...worst(grid),
  ];
}

function describe(grid, cell) {
  const parts = cell.down ? ["a link is down"] : [];
  if (cell.link) {
    const reference = cell.expected ? `the expected ${rate(cell.expected)}` : "the median";
    const share = cell.down ? " on the others" : `, ${digits(cell.share * 100)} % of ${reference}`;
    parts.push(rate(cell.value) + share);
  }
  const state = parts.join("; ") || "not measured";
  return `${grid.labels[cell.row]} → ${grid.labels[cell.column]}: ${state}`;
}

function details(grid, cell) {
  const link = cell.link;
  if (!link) return describe(grid, cell);
  const facts = [`${link.src_device} → ${link.dst_device}`, size(link.size_bytes), link.transport];
  if (link.timestamp) facts.push(moment(link.timestamp));
  return `${describe(grid, cell)} (${facts.filter(Boolean).join(", ")})`;
}

const head = (label, scope) => element("th", { scope, title: label }, element("span", {}, label));

function number(grid, cell) {
  if (cell.row === cell.column) return element("td");
  const star = cell.link?.size_bytes === grid.size ? "" : "*";
  const value = cell.link ? digits(cell.value / rateUnit(grid.fastest)[1]) + star : "down";
  const text = cell.state === "unmeasured" ? "·" : SIGNS[cell.state] + value;
  return element("td", { className: cell.state, title: details(grid, cell) }, text);
}

function square(grid) {
  const rows = grid.labels.map((label, row) =>
    element("tr", {}, head(label, "row"), ...grid.labels.map((_, column) => number(grid, grid.at(row, column)))),
  );
  const heads = element("tr", {}, element("td"), ...grid.labels.map((label) => head(label, "col")));
  const map = element("table", { className: "heat" }, element("thead", {}, heads), element("tbody", {}, ...rows));
  const tight = grid.labels.length > 8;
  map.classList.toggle("tight", tight);
  map.classList.toggle("upright", grid.labels.some((label) => label.length > (tight ? 5 : 9)));
  return element("div", { className: "scroll" }, map);
}

// In a large cluster each node measures a few partners, and the square would be mostly empty.
function tiles(grid) {
  const cellsOf = grid.labels.map(() => []);
  for (const cell of grid.cells) {
    cellsOf[cell.row].push(cell);
    cellsOf[cell.column].push(cell);
  }
  const chosen = element("div", { className: "scroll chosen" });
  const shared = sharedStart(grid.labels);
  const buttons = cellsOf.map((cells, index) => {
    const button = tile(grid.labels[index], grid.labels[index].slice(shared).slice(-6), cells);
    button.addEventListener("click", () => {
      chosen.replaceChildren(partners(grid, index, cells));
      chosen.scrollIntoView({ block: "nearest" });
    });
    return button;
  });
  return [
    note("A tile has the state of most of its links, and its bar shows them all. Choose one for its numbers."),
    element("div", { className: "tiles" }, ...buttons),
    chosen,
  ];
}

// A culprit's tile changes as a whole; each of its partners shows one bad piece in its bar.
function tile(label, short, cells) {
  const state = cells[(cells.length - 1) >> 1]?.state ?? "unmeasured";
  const bar = element("span", { className: "bar" });
  const counts = [];
  for (const [className, meaning] of Object.entries(MEANINGS)) {
    const count = cells.filter((cell) => cell.state === className).length;
    if (!count) continue;
    bar.appendChild(element("span", { className })).style.flexGrow = count;
    counts.push(`${count} ${meaning}`);
  }
  const title = `${label}: ${counts.join(", ") || "not measured"}`;
  return element("button", { type: "button", className: state, title, ariaLabel: title }, (SIGNS[state] ?? "") + short, bar);
}

// The start that all names share, without the digits at its end.
function sharedStart(labels) {
  let start = labels[0];
  while (!labels.every((label) => label.startsWith(start))) start = start.slice(0, -1);
  return start.replace(/\d+$/, "").length;
}

function partners(grid, own, cells) {
  const others = [...new Set(cells.map((cell) => (cell.row === own ? cell.column : cell.row)))];
  if (!others.length) return note(`${grid.labels[own]}: not measured`);
  const rows = others.map((other) => {
    const [to, from] = [grid.at(own, other), grid.at(other, own)].map((cell) => number(grid, cell));
    return element("tr", {}, head(grid.labels[other], "row"), to, from);
  });
  const heads = element("tr", {}, head(grid.labels[own], "col"), head("to", "col"), head("from", "col"));
  return element("table", { className: "heat tight" }, element("thead", {}, heads), element("tbody", {}, ...rows));
}

function worst(grid) {
  const poor = grid.cells.filter((cell) => cell.state !== "fine");
  if (!poor.length) return [];
  const items = poor.slice(0, LISTED).map((cell) => element("li", {}, describe(grid, cell)));
  return [element("ol", {}, ...items), ...(poor.length > LISTED ? [note(`and ${poor.length - LISTED} more`)] : [])];
}
