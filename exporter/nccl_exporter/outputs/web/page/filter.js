// One filter for tiles, findings and lists of nodes. The address keeps it, so a view can be shared.
import { words } from "./units.js";

export const filterInAddress = () => new URLSearchParams(location.search).get("filter") ?? "";

export function keepInAddress(text) {
  const url = new URL(location);
  if (text) url.searchParams.set("filter", text);
  else url.searchParams.delete("filter");
  history.replaceState(null, "", url);
}

// Commas part alternatives. A finding matches by its own words or its node's, and a node by its own or its findings'.
export function filter(text, nodes, findings) {
  const terms = text.toLowerCase().split(",").map((term) => term.trim()).filter(Boolean);
  const has = (...texts) => !terms.length || texts.some((each) => each && terms.some((term) => each.toLowerCase().includes(term)));
  const byOwnWords = (name) => has(name, ...["zone", "status", "why"].map((key) => nodes.get(name)?.[key]));
  const byFault = (each) => has(each.device, each.nic, ...[each.component, each.reason, each.cause].flatMap((word) => [word, words(word ?? "")]));
  const named = new Set(findings.filter(byFault).map((each) => each.node));
  return {
    active: terms.length > 0,
    node: (name) => named.has(name) || byOwnWords(name),
    part: (each) => byFault(each) || has(each.zone) || [each.node, each.peer_node].filter(Boolean).some(byOwnWords),
  };
}
