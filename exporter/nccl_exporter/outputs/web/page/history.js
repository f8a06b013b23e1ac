// This node's findings over time: which parts keep coming back, and each event.
import { element, folded, keyed, note, span } from "./elements.js";
import { partKey, partName } from "./names.js";
import { ago, count, moment, reading, words } from "./units.js";

const MONTH = 30 * 86400;
const SHOWN = 4;
const LOOKS = { raised: "slow", cleared: "fine" };

export function history({ events }, view) {
  if (!events.length) return [note("No finding has been raised on this node.")];
  const name = (event) => {
    const own = event.device && event.component !== "link";
    return partName(event, (node) => (own ? "" : node === view.node ? "this node" : node)).join("");
  };
  // As in the daemon's own count, a finding that only changed its reason has one start.
  const raised = new Map();
  for (const event of events.filter((each) => each.event === "raised" && each.time > view.now - MONTH)) {
    const key = JSON.stringify(partKey(event));
    if (!raised.has(key)) raised.set(key, { part: name(event), starts: new Set() });
    raised.get(key).starts.add(event.since);
  }
  const total = ({ part, starts }) =>
    element("p", { className: "total" }, `${part}: raised `, element("strong", {}, count(starts.size, "time")), " in 30 days");
  const totals = [...raised.values()].sort((a, b) => b.starts.size - a.starts.size).map(total);
  return [
    element("div", {}, ...(totals.length ? folded(totals, SHOWN) : [note("Nothing was raised in the last 30 days.")])),
    ...folded(events.map((event) => entry(event, name(event), view)), SHOWN),
  ];
}

function entry(event, part, view) {
  const summary = element(
    "summary",
    {},
    span(`badge ${LOOKS[event.event] ?? "unmeasured"}`, event.event),
    ` ${[part, words(event.reason ?? "")].filter(Boolean).join(": ")} `,
    span("note when", [moment(event.time), reading(event)].filter(Boolean).join("; ")),
    event.note && element("q", {}, event.note),
  );
  const cause = event.cause && `Cause: ${words(event.cause)}.`;
  const text = note([`${ago(event.time, view.now)}.`, cause, event.evidence].filter(Boolean).join(" "));
  return keyed([event.time, event.event, ...partKey(event)], element("details", {}, summary, text));
}
