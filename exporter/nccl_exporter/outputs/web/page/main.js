// Keeps the page current, and says when it is not.
import { clock, Source } from "./api.js";
import { notice } from "./elements.js";
import { filter, filterInAddress, keepInAddress } from "./filter.js";
import * as fleet from "./fleet.js";
import { history } from "./history.js";
import * as job from "./job.js";
import { betweenNodes, MOST_IN_A_TABLE, nodeGrid, overNvlink, withinNode } from "./maps.js";
import { badge, look } from "./names.js";
import * as node from "./node.js";
import { patch } from "./patch.js";
import { tileAfterKey } from "./tiles.js";
import { age, ago, moment } from "./units.js";

const EVERY = 10;
// The fleet costs a call to every peer, so a large one is asked less often.
const EVERY_IF_LARGE = 60;

const own = {
  status: new Source("api/v1/status", 10),
  history: new Source("api/v1/history", 10),
  sessions: new Source("logs", 10),
  matrix: new Source("api/v1/matrix", 10),
};
const peers = { fleet: new Source("api/v1/fleet", 60), matrix: new Source("api/v1/matrix?scope=cluster", 120) };
// The node whose tile is open, and the one whose tile last had the focus.
let chosen = null;
let current = null;
// The job that the address names. Its report costs a call to every peer too.
let asked = null;

const part = (id) => document.getElementById(id);
const show = (id, parts) => patch(part(id), parts.filter(Boolean).map((each) => (each instanceof Node ? each : new Text(each))));
const fleetInterval = () => (Object.keys(peers.fleet.answer?.nodes ?? {}).length > MOST_IN_A_TABLE ? EVERY_IF_LARGE : EVERY);

// What all parts of the page share. Times are on the daemon's clock, since the reader's may be wrong.
function currentView(status) {
  const gone = Boolean(own.status.error);
  const { answer, error } = peers.fleet;
  const partial = error && !gone ? `The peers could not be asked (${error}).` : answer ? "" : "Asking the peers…";
  const known = partial ? { ...status, nodes: { [status.node]: status }, not_asked: 0 } : answer;
  const skew = status.time - own.status.answeredAt;
  const nodes = new Map(Object.entries(known.nodes));
  const map = nodeGrid(peers.matrix, nodes, { gone, skew });
  const redCells = map.cells.filter((cell) => ["slow", "down"].includes(cell.state)).length;
  const chosenBy = { chosen, current, filter: filter(part("filter").value, nodes, known.findings) };
  return { node: status.node, fleet: known, nodes, map, redCells, gone, partial, skew, now: clock() + skew, ...chosenBy };
}

function render() {
  const { answer: status, answeredAt, error } = own.status;
  const shownFrom = status ? ` What is shown is from ${moment(answeredAt)}.` : "";
  show("error", [error && notice(`The exporter does not answer (${error}).${shownFrom}`)]);
  document.body.classList.toggle("stale", Boolean(error));
  if (!status) return;
  const view = currentView(status);
  const [state, headline] = fleet.headline(view);
  document.title = `${look(state).sign} ${headline} · ${status.node} · nccl-exporter`;
  const renewal = `The fleet was asked ${ago(peers.fleet.answeredAt, clock())}, and is asked every ${age(fleetInterval())}.`;
  show("renewal", [!view.partial && renewal]);
  for (const id of ["verdict", "matches", "findings", "unknown", "waiting", "acceptances"]) show(id, fleet[id](view));
  show("leave-out", fleet.leaveOut(view));
  for (const id of ["node", "origin"]) show(id, [status.node]);
  show("status", [badge(view.gone ? "unknown" : status.status)]);
  show("notices", node.notices(status));
  show("measured", node.lastMeasured(status, view));
  show("inventory", node.inventory(status, view));
  show("running", job.running(status));
  show("job", asked ? job.report(asked, view) : []);
  show("cluster", betweenNodes(peers.matrix, view.map, view));
  show("nvlink", overNvlink(view.map, view));
  const from = (source, build) => [
    source.error && !view.gone && notice(`This could not be renewed (${source.error}).`),
    ...(source.answer ? build(source.answer, view) : []),
  ];
  show("history", from(own.history, history));
  show("sessions", from(own.sessions, node.sessions));
  show("devices", from(own.matrix, () => withinNode(own.matrix, status.devices, view)));
}

async function renewOwn() {
  const summary = () => JSON.stringify([own.status.answer?.status, own.status.answer?.findings.map((each) => each.since)]);
  const before = summary();
  await Promise.all(Object.values(own).map((source) => source.renew()));
  // The fleet's answer includes this node, and must not lag behind what the node says.
  if (summary() !== before && peers.fleet.answer) renewPeers();
  render();
}

function renewPeers() {
  for (const source of [...Object.values(peers), asked]) source?.renew().then(render);
}

function askForJob() {
  const id = new URLSearchParams(location.hash.slice(1)).get("job");
  if (!id) return;
  part("job-id").value = id;
  asked = new Source(`api/v1/job?${new URLSearchParams({ id })}`, 90);
  asked.renew().then(render);
  render();
}

function renewWhatIsDue() {
  if (document.hidden) return;
  renewOwn();
  const failed = Object.values(peers).some((source) => source.error);
  if (failed || Math.abs(clock() - peers.fleet.askedAt) > fleetInterval() - 1) renewPeers();
  render();
}

function renewAll() {
  renewOwn();
  renewPeers();
}

// Closes the details that have the focus, or else the open tile.
function close(focused) {
  const details = focused.closest("details[open]");
  if (details) {
    details.open = false;
    return;
  }
  document.querySelector('.tiles > [aria-expanded="true"]')?.focus();
  [current, chosen] = [chosen ?? current, null];
  render();
}

part("refresh").addEventListener("click", renewAll);
part("cluster").addEventListener("click", ({ target }) => {
  const tile = target.closest("button");
  if (!tile) return;
  current = tile.value;
  chosen = current === chosen ? null : current;
  render();
  (document.querySelector(".chosen") ?? tile).scrollIntoView({ block: "nearest" });
});
part("cluster").addEventListener("keydown", (event) => {
  const next = event.target.matches(".tiles > button") && tileAfterKey(event.target, event.key);
  if (!next) return;
  event.preventDefault();
  current = next.value;
  next.focus();
  render();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target !== part("filter")) close(event.target);
});
part("filter").value = filterInAddress();
part("filter").addEventListener("input", ({ target }) => {
  keepInAddress(target.value);
  render();
});
part("leave-out").addEventListener("click", ({ target }) => {
  if (!target.matches("button")) return;
  // The clipboard's own API is not there over plain HTTP.
  getSelection().selectAllChildren(part("leave-out").querySelector("code"));
  document.execCommand("copy");
});
part("ask-job").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = job.jobAddress(part("job-id").value.trim());
});
window.addEventListener("hashchange", askForJob);
document.addEventListener("visibilitychange", renewWhatIsDue);
setInterval(renewWhatIsDue, EVERY * 1000);
renewAll();
askForJob();
