// Links become cells by the rules of `nccl-exporter matrix`: one backend, each link's largest
// size, and the slowest rail.
import { natural } from "./units.js";

// `readAt` is when the links were read. It and each cell's `time` are on the daemon's clock.
export function grid(links, names, ends, readAt) {
  const backend = ["nccl", "gloo", "host"].find((name) => links.some((link) => link.backend === name));
  links = links.filter((link) => link.backend === backend);
  const labels = [...new Set([...names, ...links.flatMap(ends)])].sort(natural);
  const index = new Map(labels.map((label, i) => [label, i]));
  const cells = new Map();
  const cellOf = (link) => {
    const [row, column] = ends(link).map((end) => index.get(end));
    const key = row * labels.length + column;
    if (!cells.has(key)) cells.set(key, { row, column, value: null, down: false, lastKnown: link.lastKnown });
    return cells.get(key);
  };
  for (const link of atLargestSize(links)) {
    const cell = cellOf(link);
    const value = link.bandwidth_bytes_per_second;
    if (cell.value === null || value < cell.value) Object.assign(cell, { value, link, time: timeOf(link, readAt) });
  }
  for (const link of links.filter((link) => link.up === false)) {
    // A cell is as old as the oldest thing that it shows.
    const cell = cellOf(link);
    const times = [cell.time, timeOf(link, readAt)].filter(Boolean);
    Object.assign(cell, { down: true, time: times.length ? Math.min(...times) : null });
  }
  const measured = [...cells.values()].filter((cell) => cell.link);
  const values = measured.map((cell) => cell.value).sort((a, b) => a - b);
  const median = (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
  for (const cell of cells.values()) judge(cell, median);
  return {
    labels,
    backend,
    fastest: values.at(-1),
    size: commonest(measured.map((cell) => cell.link.size_bytes)),
    cells: [...cells.values()].sort((a, b) => a.share - b.share || a.row - b.row || a.column - b.column),
    at: (row, column) => cells.get(row * labels.length + column) ?? { row, column, value: null, state: "unmeasured" },
  };
}

function timeOf(link, readAt) {
  return link.age_seconds == null ? null : readAt - link.age_seconds;
}

function atLargestSize(links) {
  const largest = new Map();
  for (const link of links.filter((link) => link.bandwidth_bytes_per_second > 0)) {
    const key = [link.src_node, link.src_device, link.dst_node, link.dst_device].join("\0");
    if (!(largest.get(key)?.size_bytes > link.size_bytes)) largest.set(key, link);
  }
  return largest.values();
}

function judge(cell, median) {
  cell.expected = cell.link?.expected_bandwidth_bytes_per_second;
  cell.share = cell.down ? -1 : cell.value / (cell.expected || median);
  cell.state = cell.down ? "down" : cell.share < 0.7 ? "slow" : cell.share < 0.9 ? "low" : "fine";
}

function commonest(sizes) {
  const counts = new Map();
  for (const size of sizes) counts.set(size, (counts.get(size) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1] || b[0] - a[0])[0]?.[0];
}
