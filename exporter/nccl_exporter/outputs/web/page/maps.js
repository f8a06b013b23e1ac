// The heat maps. Each function returns the elements of one part.
import { element, keyed, note, notice } from "./elements.js";
import { grid } from "./grid.js";
import { square, worst } from "./heatmap.js";
import { tiles } from "./tiles.js";
import { count } from "./units.js";

export const MOST_IN_A_TABLE = 24;

// A large fleet has tens of thousands of links, so each answer becomes cells only once.
const grids = new WeakMap();
const NO_LINKS = { nodes: [], links: [] };
const nodeEnds = (link) => [link.src_node, link.dst_node];

// Every node of the fleet has a place in its map of rails, whether or not its links could be read.
export function nodeGrid(source, nodes, { gone, skew }) {
  const answer = (source.error && !gone ? null : source.answer) ?? NO_LINKS;
  const names = [...answer.nodes, ...nodes.keys()];
  if (grids.get(answer)?.names !== `${names}`) {
    const links = [...answer.links, ...(answer.last_known ?? []).map((link) => ({ ...link, lastKnown: true }))];
    const between = links.filter((link) => link.src_node !== link.dst_node);
    const mapOf = (own, all) => ({ ...grid(own, all, nodeEnds, source.answeredAt + skew), ofNodes: true });
    const nvlinks = Map.groupBy(between.filter((link) => link.via), (link) => nodes.get(link.dst_node)?.nvlink_domain ?? "");
    const domains = [...nvlinks].map(([domain, own]) => ({ ...mapOf(own, []), domain }));
    grids.set(answer, { ...mapOf(between.filter((link) => !link.via), names), domains, names: `${names}` });
  }
  return grids.get(answer);
}

export function betweenNodes(source, map, view) {
  const draw = map.labels.length > MOST_IN_A_TABLE ? tiles : map.cells.length ? square : () => [];
  const failure = source.error && !view.gone && notice(`The links between nodes could not be read (${source.error}).`);
  const nothing = !map.cells.length && note(source.answer ? "No link between nodes has been measured." : "Asking the peers…");
  return [failure || nothing, ...draw(map, view), ...worst(map, view)];
}

// It draws this node's domain, and of the others only what is wrong.
export function overNvlink({ domains }, view) {
  const parts = domains.map((map) => {
    const drawn = map.labels.includes(view.node) && map.labels.length <= MOST_IN_A_TABLE;
    const content = [...(drawn ? square(map, view) : []), ...worst(map, view)].filter(Boolean);
    return content.length && keyed(map.domain, element("div", {}, note(`Domain ${map.domain}`), ...content));
  });
  const heading = element("h2", {}, "Between nodes over NVLink ", element("small", {}, "the slowest GPU"));
  return domains.length ? [heading, note(`${count(domains.length, "domain")} measured.`), ...parts] : [];
}

export function withinNode(source, devices, view) {
  const [inside, looped] = ["", "nic"].map((via) => {
    const links = source.answer.links.filter((link) => link.src_node === link.dst_node && (link.via ?? "") === via);
    const ends = (link) => [link.src_device, link.dst_device];
    const map = grid(links, devices.map((device) => device.name), ends, source.answeredAt + view.skew);
    return map.cells.length ? [...square(map, view), ...worst(map, view)] : [];
  });
  return [
    ...(inside.length ? inside : [note("No link between this node's devices has been measured.")]),
    looped.length && element("h3", {}, "From rail to rail, through its own NICs"),
    ...looped,
  ];
}
