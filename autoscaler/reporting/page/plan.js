// Draws a plan. `show` may be called again with newer data.

let report = null;

function summary() {
  const { before, after, bound, without } = report.cost;
  const highest = Math.max(before[0], after[0], bound[0], without?.[0] ?? 0);
  const bar = (label, [value, text], tone) => [el("span.soft", label), el("div.bar", share(el(`i.${tone}`), value, highest)), el("span", text)];
  const line = (amount, text, tone) => el("p", el(amount ? `span.tone.${tone}` : "span", number(amount)), ` ${text}`);
  const fated = (fate) => report.nodes.filter((node) => node.fate === fate).length;
  const now = sum(report.pools, (pool) => pool.size);
  const then = now + sum(report.pools, (pool) => pool.bought - pool.removed);
  const pending = sum(report.pending, (group) => group.names.length);
  const moved = report.moves.filter(([, from]) => from).length;
  const placed = report.moves.length - moved;
  return el(
    "div.cards",
    card(
      "Price per hour",
      [`${before[1]} → ${after[1]} `, el("small.soft", report.costChange)],
      el("p", report.againstBound && `The plan is ${report.againstBound}.`),
      el("div.prices", bar("Before", before, "kept"), without && bar("After, without the what-if", without, "arriving"), bar("After", after, "filled"), bound[0] > 0 && bar("Bound", bound, "new")),
      report.estimated && el("p.soft", "~ marks an estimate from machine size."),
    ),
    card(
      "Machines",
      `${number(now)} → ${number(then)}`,
      without && el("p.soft", `${number(then - report.whatIfMachines)} without the what-if`),
      line(fated("new"), "to buy", "new"),
      line(fated("arriving"), "on their way", "arriving"),
      line(fated("removed"), "to remove", "removed"),
      line(fated("leaving"), "draining", "leaving"),
      fated("waiting") > 0 && line(fated("waiting"), "waiting for a timer", "waiting"),
    ),
    card(
      "Pending pods",
      `${number(pending + placed)} → ${number(pending)}`,
      line(placed, "given room", "new"),
      line(pending, "left pending", "removed"),
      line(moved, "running pods moved", "filled"),
      report.gaps.length > 0 && line(report.gaps.length, "of them with a gap in service", "removed"),
    ),
  );
}

function reasons(id, title, groups) {
  const narrowed = groups.map((group) => ({ ...group, names: found(group.names, (name) => [name], () => [group.reason, group.message]) }));
  const shown = found(narrowed.filter((group) => group.names.length), (group) => group.names.slice(0, 1), () => [view.query]);
  const names = ({ names: all, reason, message }) => {
    if (all.length <= 3) return all.join(", ");
    const [key, list] = [`${id} ${reason} ${message.slice(0, 60)}`, el("div")];
    return folding("details", key, el("summary", `${all[0]} and ${number(all.length - 1)} more`), () => [
      list,
      paged(key, list, all, (name) => el("p", name), 40),
    ]);
  };
  const cells = (group) => [names(group), el("span.badge.removed", group.reason), group.message];
  return table(id, title, ["Pods", "Reason", "Message"], shown, cells, sum(shown, (group) => group.names.length));
}

function runningPods() {
  const fate = ({ pod, node }) => {
    if (report.routes.has(pod)) return `It moves to ${report.routes.get(pod).to}.`;
    return node.after?.includes(pod) ? "It stays." : node.fate === "leaving" || node.fate === "removed" ? "It goes with its node." : "It ends.";
  };
  const cells = (each) => [[swatch(each.pod), keyOf(each.pod)], el("span.soft", sizeOf(each.pod)), each.node.name, fate(each)];
  return table("named", "Pods of that name", ["Pod", "Size", "Node", "In this plan"], namedPods(), cells);
}

function gaps() {
  const shown = found(report.gaps, ([pod]) => [pod], ([, why]) => ["gap", why]);
  return table("gaps", "Moves that mean a gap in service", ["Pod", "Why"], shown, ([pod, why]) => [el("b", pod), why]);
}

function moves() {
  const shown = found(report.moves, ([pod]) => [keyOf(pod)], ([, from, to]) => [from, to]);
  const cells = ([pod, from, to]) => [[swatch(pod), keyOf(pod)], el("span.soft", sizeOf(pod)), from || el("span.badge.arriving", "Pending"), to];
  return table("moves", "Where pods go", ["Pod", "Size", "From", "To"], shown, cells);
}

function pools() {
  const weight = (pool) => 2 * (pool.bought + pool.removed > 0) + (pool.size > 0);
  const change = (amount, sign, tone) => amount > 0 && el(`span.tone.${tone}`, ` ${sign}${number(amount)}`);
  const cells = ({ name, type, zone, price, limits, size, bought, removed }) => [
    el("b", name),
    ...[type, zone, price, limits.join("–")].map((cell) => el("span.tight", cell)),
    [number(size), bought + removed > 0 && ` → ${number(size + bought - removed)}`, change(bought, "+", "new"), change(removed, "−", "removed")],
  ];
  const ranked = report.pools.toSorted((one, other) => weight(other) - weight(one));
  const shown = found(ranked, (pool) => [pool.name], (pool) => [pool.type, pool.zone]);
  return table("pools", "Pools", ["Pool", "Type", "Zone", "Price per hour", "Limits", "Machines"], shown, cells);
}

function holds() {
  const held = report.pools.flatMap((pool) => pool.holds.map((hold) => ({ pool: pool.name, ...hold })));
  const cells = (hold) => [el("b", hold.pool), el("span.badge.arriving", hold.reason), hold.message];
  const shown = found(held, (hold) => [hold.pool], (hold) => [hold.reason, hold.message]);
  return table("holds", "Backoffs and other holds", ["Pool", "Reason", "Message"], shown, cells);
}

function warnings() {
  const shown = found(report.warnings, (warning) => [warning.object], (warning) => [warning.message]);
  return table("warnings", "Warnings", ["Object", "Message"], shown, (warning) => [el("b", warning.object), warning.message]);
}

function decisions() {
  const cells = (texts) => texts.slice(0, 4).map((text, at) => (at < 3 ? el("span.tight", text) : text));
  const shown = found(report.decisions, (decision) => decision[4], (decision) => decision.slice(0, 4));
  return table("decisions", "Recent decisions", ["Time", "Event", "Plan", "Message"], shown, cells);
}

const parts = {
  status: set(el("div"), { role: "status" }),
  heading: el("div"),
  notes: el("div"),
  summary: el("div"),
  history: el("div"),
  search: set(el("input.search"), { type: "search", placeholder: "Find a node, machine, pod, pool or reason", ariaLabel: "Find" }),
  details: el("div"),
};

function drawDetails() {
  keepingPlace(() => {
    const wanted = view.query.trim().toLowerCase();
    const isNode = wanted && report?.nodes.some((node) => [node.name, node.machine].includes(wanted));
    const sections = report && [
      runningPods(),
      isNode && nodes(drawDetails),
      holds(),
      reasons("pending", "Pods that stay pending", report.pending),
      reasons("unreserved", "Reserved room that cannot be had", report.unreserved),
      warnings(),
      gaps(),
      moves(),
      pools(),
      !isNode && nodes(drawDetails),
      decisions(),
    ];
    parts.details.replaceChildren(...(sections || []).filter(Boolean));
    document.querySelector("canvas")?.paint();
  });
}

function showNotes(notes) {
  const all = [report?.problem, ...notes].filter(Boolean).join("\n");
  if (all !== parts.notes.textContent) parts.notes.replaceChildren(all && el("p.note", all));
}

function show(newer) {
  report = newer;
  if (report) prepareNodes();
  const headline = report?.headline ?? "No plan";
  document.title = `${headline} · shadowscale`;
  const origin = report ? ` · plan ${report.id} · cluster as of ${report.takenAt}` : "";
  parts.heading.replaceChildren(el("p.soft", `shadowscale${origin}`), el("h1", headline));
  parts.summary.replaceChildren(report ? summary() : "");
  parts.search.hidden = !report;
  drawDetails();
}

function followAddress() {
  readAddress();
  parts.search.value = view.query;
}

parts.search.oninput = () => (set(view, { query: parts.search.value, lengths: {} }), writeAddress(), drawDetails());
addEventListener("hashchange", () => (followAddress(), drawDetails()));
addEventListener("resize", () => document.querySelector("canvas")?.paint());
document.querySelector("main").replaceChildren(...Object.values(parts));
followAddress();
show(embedded.report);
showNotes(embedded.notes);
