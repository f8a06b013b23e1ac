// The two heat maps. Each function returns the elements of one part.
import { note, notice } from "./elements.js";
import { grid } from "./grid.js";
import { square, worst } from "./heatmap.js";
import { tiles } from "./tiles.js";

export const MOST_IN_A_TABLE = 24;

// A large fleet has tens of thousands of links, so each answer becomes cells only once.
const grids = new WeakMap();

export function betweenNodes(source, view) {
  if (source.error && !view.gone) return [notice(`The links between nodes could not be read (${source.error}).`)];
  if (!source.answer) return [note("Asking the peers…")];
  if (!grids.has(source.answer)) {
    const between = source.answer.links.filter((link) => link.src_node !== link.dst_node);
    const ends = (link) => [link.src_node, link.dst_node];
    grids.set(source.answer, grid(between, source.answer.nodes, ends, source.answeredAt + view.skew));
  }
  const map = { ...grids.get(source.answer), ofNodes: true };
  if (!map.cells.length) return [note("No link between nodes has been measured.")];
  const draw = map.labels.length <= MOST_IN_A_TABLE ? square : tiles;
  return [...draw(map, view), ...worst(map, view)];
}

export function withinNode(source, devices, view) {
  const links = source.answer.links.filter((link) => link.src_node === link.dst_node);
  const ends = (link) => [link.src_device, link.dst_device];
  const map = grid(links, devices.map((device) => device.name), ends, source.answeredAt + view.skew);
  if (!map.cells.length) return [note("No link between this node's devices has been measured.")];
  return [...square(map, view), ...worst(map, view)];
}
