// @ts-check
"use strict";

/**
 * @typedef {{secondsAgo: number, tookSeconds: number | null, underWay: boolean, method: string, path: string,
 *   userAgent: string, replica?: string, timeline: {phase: string, seconds: number}[],
 *   stall: {reason: string, message: string} | null}} Wake
 * @typedef {{address: string, userAgent: string, activeSeconds: number}} Client
 * @typedef {{hosts: string[], paths: string[], headers: string[]}} Rule
 * @typedef {{names: string[], notAfter: string | null}} Certificate
 * @typedef {{asleepSeconds: number, awakeSeconds: number,
 *   unreservedHours: {cpuCores: number, memoryBytes: number, gpus: number} | null}} Day
 * @typedef {{kind: string, namespace: string, name: string, key: string, state: string, service: string | null,
 *   remote: string | null,
 *   fallback: string | null, placeholder: boolean, readyPods: number, pods: string[], held: number, inFlight: number,
 *   requests: number, requestsPerSecond: number, recentRates: number[], keptAwakeByAnother?: boolean,
 *   keptAwakeBy: string | null, wakes: Wake[],
 *   clients: Client[], rules: Rule[], port: string | null, certificates: Certificate[],
 *   day?: Day, halfHours?: number[][], sleepless?: boolean,
 *   awakeUntil?: string | null, policy: {name: string, sections: Record<string, string>} | null}} Route
 * @typedef {{version: string, ready: boolean, summary: Record<string, number>, matched: number, routes: Route[],
 *   checks: {name: string, ok: boolean, state: string}[], problemCount: number,
 *   replica?: string, replicas?: string[], day?: Day, problems: {object: string, reason: string, message: string}[]}} Status
 * @typedef {Node | string} Child
 */

const PAGE_SIZE = 50;
const REFRESH_MS = 2000;
/** An interceptor's summary and the scaler's each have some of these. */
const STATES = ["waking", "awake", "asleep", "unusable", "unknown", "sleepless"];
/** @type {Record<string, string>} */
const LABELS = { "": "routes", sleepless: "never sleep" };

const address = new URLSearchParams(location.hash.slice(1));
const view = { q: address.get("q") ?? "", state: address.get("state") ?? "", offset: 0 };
/** @type {Set<string>} */
const opened = new Set();
/** @type {Status | undefined} */
let latest;
let request = new AbortController();
let timer = 0;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Every element is made here, where a string can only become a text node.
 * @param {string} tag
 * @param {string} className
 * @param {Child[]} children
 */
function el(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** @param {number} value */
const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 2 : value < 100 ? 1 : 0 });

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

/** @param {Wake} wake */
function outcome(wake) {
  if (wake.tookSeconds !== null) return `took ${duration(wake.tookSeconds)}`;
  if (wake.stall) return `${wake.underWay ? "stalled" : "failed"}: ${wake.stall.reason}`;
  return wake.underWay ? "under way" : "no pod came";
}

/**
 * A bar with a part for each phase, and the same in words.
 * @param {Wake} wake
 */
function timeline({ timeline: steps }) {
  if (!steps.length) return "";
  const total = steps.reduce((sum, step) => sum + step.seconds, 0.001);
  const parts = steps.map((step) => {
    const part = el("span", step.phase);
    part.style.flexGrow = String((100 * step.seconds) / total);
    return part;
  });
  const words = steps.map((step) => el("span", step.phase, `${step.phase.replace("_", " ")} +${duration(step.seconds)}`));
  return el("div", "timeline", el("div", "bar", ...parts), el("small", "", "signal", ...words));
}

/** @param {Wake} wake */
const ago = (wake) => (wake.secondsAgo < 1 ? "just now" : `${duration(wake.secondsAgo)} ago`);

/** @param {number[]} rates */
function plot(rates) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  const peak = Math.max(0, ...rates);
  if (peak === 0) return svg;
  svg.setAttribute("role", "img");
  svg.setAttribute("aria-label", `The rate over the route's window, at most ${number(peak)} a second`);
  const line = rates.map((rate, slot) => `${(120 * slot) / Math.max(1, rates.length - 1)},${27 - (25 * rate) / peak}`);
  for (const [tag, points] of Object.entries({ polygon: ["0,28", ...line, "120,28"], polyline: line })) {
    svg.appendChild(document.createElementNS(namespace, tag)).setAttribute("points", points.join(" "));
  }
  return svg;
}

/** @param {Day} day */
function shareAsleep({ asleepSeconds, awakeSeconds }) {
  const seen = asleepSeconds + awakeSeconds;
  return seen ? `${Math.round((100 * asleepSeconds) / seen)}%` : "–";
}

/**
 * Each figure with its unit.
 * @param {Day} day
 */
function unreserved({ unreservedHours: hours }) {
  if (!hours) return [];
  const figures = Object.entries({ CPU: hours.cpuCores, GiB: hours.memoryBytes / 2 ** 30, ...(hours.gpus && { GPU: hours.gpus }) });
  return figures.map(([unit, value]) => [number(value), `${unit} hours`]);
}

/**
 * The last day, with a cell for each half hour that is filled as far as the app was awake.
 * @param {Route} route
 * @param {Day} day
 */
function strip({ halfHours = [], sleepless, keptAwakeBy }, day) {
  const cells = halfHours.map(([asleep, awake]) => {
    const cell = el("span", asleep + awake ? "seen" : "");
    cell.style.setProperty("--up", `${awake ? Math.max(15, (100 * awake) / (asleep + awake)) : 0}%`);
    return cell;
  });
  const words = sleepless
    ? `never sleeps: ${keptAwakeBy ?? "no pod is ready"}`
    : `asleep ${shareAsleep(day)} of ${duration(day.asleepSeconds + day.awakeSeconds)}`;
  return el("td", "", el("div", "strip", ...cells), el("small", "why", words));
}

/**
 * @param {string} title
 * @param {Child[][]} entries each a term and its description
 * @param {string} whenEmpty
 */
function panel(title, entries, whenEmpty) {
  const items = entries.flatMap(([term, ...description]) => [el("dt", "", term), el("dd", "", ...description)]);
  return el("section", "", el("h2", "", title), items.length ? el("dl", "", ...items) : el("p", "", whenEmpty));
}

/** @param {Route} route */
function settings(route) {
  /** @type {Child[][]} */
  const entries = route.kind ? [["kind", route.kind]] : [];
  for (const { hosts, paths, headers } of route.rules) {
    entries.push(["rule", el("code", "", [hosts, paths, headers].map((part) => part.join(", ")).join(" "))]);
  }
  if (route.port) entries.push(["takes", route.port]);
  if (route.service) entries.push(["service", el("code", "", route.service)]);
  if (route.pods.length) {
    entries.push(["pods", el("code", "", route.pods.join(", ") + (route.readyPods > route.pods.length ? ", …" : ""))]);
  }
  if (route.remote) entries.push(["leads to", el("code", "", route.remote)]);
  if (route.fallback) entries.push(["fallback", el("code", "", route.fallback)]);
  if (route.placeholder) entries.push(["placeholder", "answers while no pod is ready"]);
  for (const { names, notAfter } of route.certificates) {
    entries.push(["certificate", names.join(", "), el("small", "", `valid until ${notAfter?.slice(0, 10) ?? "?"}`)]);
  }
  if (route.policy) entries.push(["policy", route.policy.name], ...Object.entries(route.policy.sections));
  return entries;
}

/** @param {Route} route */
function detail(route) {
  /** @param {string} userAgent */
  const agent = (userAgent) => el("small", "", userAgent || "no user agent");
  const wakes = route.wakes.map((wake) => [
    ago(wake), el("b", "", outcome(wake)), " · ", el("code", "", `${wake.method} ${wake.path}`), agent(wake.userAgent),
    wake.replica ? el("small", "", `first seen by ${wake.replica}`) : "",
    timeline(wake), wake.stall ? el("div", "stall", wake.stall.message) : "",
  ]);
  const clients = route.clients.map((client) => [
    `for ${duration(client.activeSeconds)}`, el("code", "", client.address), agent(client.userAgent),
  ]);
  if (route.keptAwakeBy) clients.unshift(["now", route.keptAwakeBy]);
  if (route.keptAwakeByAnother) clients.unshift(["now", "another route, through wakeWith"]);
  if (route.awakeUntil) clients.unshift(["until", new Date(route.awakeUntil).toLocaleString()]);
  const saved = route.day ? panel("Not reserved in the last day", unreserved(route.day), "Its workload has not been read at zero.") : "";
  const cell = el("td", "", el("div", "panels",
    panel("Last wakes", wakes, "No request has found it asleep."),
    panel("Kept awake by", clients, "No counted request yet."),
    panel("Route", settings(route), "No interceptor has described it."), saved));
  cell.setAttribute("colspan", route.day ? "9" : "8");
  return el("tr", "detail", cell);
}

/** @param {Route} route */
function rows(route) {
  const id = `${route.kind} ${route.name} ${route.key} ${route.port ?? ""}`.trimEnd();
  const name = el("button", "", `${route.namespace}/${route.name}`);
  name.id = `route ${id}`;
  name.ariaExpanded = String(opened.has(id));
  const tags = [["Ingress", "Service"].includes(route.kind) ? route.kind : "", route.certificates.length ? "TLS" : "", route.policy ? "policy" : ""];
  const places = route.rules.flatMap(({ hosts, paths }) => hosts.map((host) => host + (paths[0] === "/" ? "" : paths[0])));
  /** @param {number} value */
  const count = (value) => el("td", value ? "number" : "number zero", number(value));
  const wake = route.wakes[0];
  const row = el("tr", "route",
    el("td", "", name, ...tags.filter(Boolean).map((tag) => el("span", "tag", tag)), el("small", "", route.port ?? places.join(", "))),
    el("td", "", el("span", `pill ${route.state}`, route.state)),
    route.day ? strip(route, route.day) : "",
    count(route.readyPods), count(route.held), count(route.inFlight),
    el("td", "plot", plot(route.recentRates)), count(route.requestsPerSecond),
    wake
      ? el("td", "", `${ago(wake)}, ${outcome(wake)}`, el("small", "", `${wake.method} ${wake.path} ${wake.userAgent && "· "}${wake.userAgent}`))
      : el("td", "zero", "none"));
  row.onclick = () => {
    if (!opened.delete(id)) opened.add(id);
    render();
  };
  return opened.has(id) ? [row, detail(route)] : [row];
}

/**
 * @param {string} text
 * @param {string} tone
 */
function showHealth(text, tone) {
  Object.assign(byId("health"), { textContent: text, className: `pill ${tone}` });
}

/** @param {Status} status */
function renderSummary({ summary, checks, problems, problemCount, ready, replicas, day }) {
  const failing = checks.filter((check) => !check.ok);
  if (!ready) showHealth("not ready", "unusable");
  else if (failing.length) showHealth(replicas ? "incomplete" : "serving the last known routes", "waking");
  else showHealth("ready", "awake");

  const states = STATES.filter((state) => state in summary && (state !== "unknown" || summary.unknown));
  byId("filters").replaceChildren(...["", ...states].map((state) => {
    const total = summary[state || "routes"];
    const tile = el("button", `tile ${total ? state : ""}`, el("b", "", number(total)), el("small", "", LABELS[state] ?? state));
    tile.id = `show-${state || "all"}`;
    tile.ariaPressed = String(view.state === state);
    tile.onclick = () => show({ state, offset: 0 });
    return tile;
  }));
  const totals = Object.entries({ held: "held", inFlight: "in flight", requestsPerSecond: "requests a second" });
  byId("totals").replaceChildren(
    ...totals.map(([key, label]) => el("div", "tile", el("b", "", number(summary[key])), el("small", "", label))));
  const saved = day ? [[shareAsleep(day), "of the last day asleep"], ...unreserved(day).map(([value, unit]) => [value, `${unit} not reserved`])] : [];
  byId("savings").replaceChildren(...saved.map(([value, label]) => el("span", "", el("b", "", value), ` ${label}`)));

  const notices = [
    ...failing.map((check) => [check.name, check.state]),
    ...problems.map((problem) => [problem.object, problem.message]),
  ];
  if (problemCount > problems.length) notices.push([`${number(problemCount - problems.length)} more`, "filter to find them"]);
  byId("notices").replaceChildren(...notices.map(([subject, text]) => el("li", "", el("b", "", subject), `: ${text}`)));
}

function render() {
  if (!latest) return;
  const { routes, matched, summary, version, replica, replicas } = latest;
  const focused = document.activeElement?.id ?? "";
  byId("version").textContent = `${version} · ${replicas ? `all interceptors (${replicas.length})` : `replica ${replica}`}`;
  byId("day").hidden = !replicas;
  byId("scope").textContent = replicas
    ? `Counts are added up over ${replicas.join(", ") || "no interceptor"}. The day is what this scaler has seen since it started.`
    : "Counts are this replica's own, since it started. The scaler's page shows all replicas together.";
  search.placeholder = replicas ? "Filter by namespace or name" : "Filter by namespace, name or host";
  renderSummary(latest);
  byId("routes").replaceChildren(...routes.flatMap(rows));
  const last = view.offset + routes.length;
  byId("range").textContent = matched ? `${number(view.offset + 1)}–${number(last)} of ${number(matched)}` : "";
  byId("previous").toggleAttribute("disabled", view.offset === 0);
  byId("next").toggleAttribute("disabled", last >= matched);
  Object.assign(byId("empty"), { hidden: matched > 0, textContent: summary.routes ? "No route matches." : "There are no routes yet." });
  document.getElementById(focused)?.focus({ preventScroll: true });
}

/** @param {Partial<typeof view>} change */
function show(change) {
  Object.assign(view, change);
  history.replaceState(null, "", `#${new URLSearchParams({ q: view.q, state: view.state })}`);
  void refresh();
}

async function refresh() {
  clearTimeout(timer);
  request.abort();
  const own = (request = new AbortController());
  const query = new URLSearchParams({ ...view, offset: String(view.offset), limit: String(PAGE_SIZE) });
  try {
    const response = await fetch(`status.json?${query}`, { signal: AbortSignal.any([own.signal, AbortSignal.timeout(10000)]) });
    const status = /** @type {Status} */ (await response.json());
    if (view.offset > 0 && view.offset >= status.matched) return show({ offset: 0 });
    latest = status;
    render();
  } catch {
    if (own.signal.aborted) return;
    showHealth("unreachable: these are old figures", "unusable");
  }
  timer = setTimeout(tick, REFRESH_MS);
}

/** Leaves a hidden tab alone, and text that is being selected. */
function tick() {
  if (document.hidden || getSelection()?.isCollapsed === false) timer = setTimeout(tick, REFRESH_MS);
  else void refresh();
}

const search = /** @type {HTMLInputElement} */ (byId("search"));
search.value = view.q;
search.oninput = () => show({ q: search.value, offset: 0 });
byId("previous").onclick = () => show({ offset: Math.max(0, view.offset - PAGE_SIZE) });
byId("next").onclick = () => show({ offset: view.offset + PAGE_SIZE });
if (!STATES.includes(view.state)) view.state = "";
void refresh();
