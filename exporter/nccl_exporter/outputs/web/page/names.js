// How nodes and their parts are named, and linked to.
import { element, span } from "./elements.js";

const SHORT = 10;
const STATUSES = new Map([
  ["healthy", { className: "fine", sign: "✓" }],
  ["degraded", { className: "slow", sign: "▼" }],
]);

export const look = (status) => STATUSES.get(status) ?? { className: "unknown", sign: "?" };

export const badge = (status) => span(`badge ${look(status).className}`, `${look(status).sign} ${status}`);

// The address comes from another machine, so only http and https become a link.
function pageOf(name, view) {
  if (name === view.node) return "#this-node";
  const url = view.nodes.get(name)?.url;
  return /^https?:\/\//i.test(url) ? url : null;
}

export function nodeLink(name, view, ...content) {
  const href = pageOf(name, view);
  const shown = content.length ? content : [name];
  return href ? element("a", { href, rel: "noreferrer" }, ...shown) : span("", ...shown);
}

export const isShared = (part) => ["switch", "zone", "nvlink_domain", "fleet"].includes(part.component);

// The part that a finding, an acceptance or an event is about. `named` gives a node's name,
// or nothing where that goes without saying.
export function partName(part, named) {
  if (part.component === "fleet") return ["all nodes"];
  if (part.component === "nvlink_domain") return [`NVLink domain ${part.zone}`];
  if (isShared(part)) return [[part.zone && `zone ${part.zone}`, part.device && `rail ${part.device}`].filter(Boolean).join(", ") || "this zone"];
  const end = (node, device) => [named(node), device && (named(node) ? `/${device}` : device)];
  const own = [...end(part.node, part.device), part.nic && ` (${part.nic})`];
  const far = part.component === "link" && part.peer_node ? [...end(part.peer_node, part.peer_device), part.one_way ? " → " : " ↔ "] : [];
  return [...far, ...own].filter(Boolean);
}

export const partKey = (part) => [part.component, part.node, part.device || part.nic, part.peer_node, part.peer_device];

// Leaves out what does not tell the names apart: the domain, and the words that all share.
export function shortNames(names, longest = SHORT) {
  if (names.length < 2 || names.every((name) => name.length <= longest)) return names;
  const distinct = (list) => new Set(list).size === names.length && list.every(Boolean);
  const hosts = names.map((name) => name.replace(/^(\p{L}[^.]*)\..*/su, "$1"));
  const split = (distinct(hosts) ? hosts : names).map((name) => name.match(/\d+|\p{L}+|./gsu) ?? []);
  const shared = (at) => split.every((parts) => parts.length > 1 && parts.at(at) === split[0].at(at));
  while (shared(0)) split.forEach((parts) => parts.shift());
  while (shared(-1)) split.forEach((parts) => parts.pop());
  const cores = split.map((parts) => parts.join(""));
  const tails = (length) => cores.map((core) => (core.length > length + 1 ? `…${core.slice(-length)}` : core));
  const heads = (length) => cores.map((core) => (core.length > length + 1 ? `${core.slice(0, length)}…` : core));
  return [tails(SHORT), heads(SHORT)].find(distinct) ?? cores;
}
