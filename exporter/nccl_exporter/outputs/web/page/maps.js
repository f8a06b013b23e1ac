// The two heat maps. Each function returns the elements of one part.
import { note, notice } from "./elements.js";
import { grid } from "./grid.js";
import { square, worst } from "./heatmap.js";
import { tiles } from "./tiles.js";

export const MOST_IN_A_TABLE = 24;

// A large fleet has tens of thousands of links, so each answer becomes cells only once.
const grids = new WeakMap();
const NO_LINKS = { nodes: [], links: [] };

// Every node of the fleet has a place in it, whether or not its links could be read.
export function nodeGrid(source, nodes, { gone, skew }) {
  const answer = (source.error && !gone ? null : source.answer) ?? NO_LINKS;
  const names = [...answer.nodes, ...nodes.keys()];
  if (grids.get(answer)?.names !== `${names}`) {
    const links = [...answer.links, ...(answer.last_known ?? []).map((link) => ({ ...link, lastKnown: true }))];
    const between = links.filter((link) => link.src_node !== link.dst_node);
    const map = grid(between, names, (link) => [link.src_node, link.dst_node], source.answeredAt + skew);
    grids.set(answer, { ...map, ofNodes: true, names: `${names}` });
  }
  return grids.get(answer);
}

export function betweenNodes(source, map, view) {
  const draw = map.labels.length > MOST_IN_A_TABLE ? tiles : map.cells.length ? square : () => [];
  const failure = source.error && !view.gone && notice(`The links between nodes could not be read (${source.error}).`);
  const nothing = !map.cells.length && note(source.answer ? "No link between nodes has been measured." : "Asking the peers…");
  return [failure || nothing, ...draw(map, view), ...worst(map, view)];
}

export function withinNode(source, devices, view) {
  const links = source.answer.links.filter((link) => link.src_node === link.dst_node);
  const ends = (link) => [link.src_device, link.dst_device];
  const map = grid(links, devices.map((device) => device.name), ends, source.answeredAt + view.skew);
  if (!map.cells.length) return [note("No link between this node's devices has been measured.")];
  return [...square(map, view), ...worst(map, view)];
}
