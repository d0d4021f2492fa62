// Draws the report. Cluster text enters the page only through `el`, as text nodes and plain properties.
"use strict";

const report = JSON.parse(document.getElementById("report").textContent);
const PAGE = 40;
const FATES = { new: "New", removed: "Removed", arriving: "Arriving", filled: "Gains pods", kept: "Unchanged" };
const CAUSES = {
  empty: "It is empty.",
  repack: "Its pods fit on other nodes.",
  replacement: "Cheaper machines replace it.",
  unready: "It is not ready.",
  requested: "Its annotation asks for this.",
};
const PURPOSES = {
  pods: "Pending pods or reserved room need it.",
  minimum: "Its pool is below its minimum.",
  replacement: "It replaces dearer nodes.",
};
const number = (value) => value.toLocaleString("en-US", { maximumFractionDigits: 2 });
const RESOURCES = [
  { label: "cpu", spell: (value) => number(value / 1000) },
  { label: "mem", spell: (value) => `${number(value / 2 ** 30)} Gi` },
  { label: "gpu", spell: number },
];

function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const set = Object.assign;
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const shapeOf = (pod) => report.shapes[report.pods[pod][1]];
const keyOf = (pod) => `${shapeOf(pod).namespace}/${report.pods[pod][0]}`;

/** Fills `parent` a page at a time, so that a long list costs only what is looked at. Returns the button. */
function paged(parent, items, render, size = PAGE) {
  let shown = 0;
  const more = el("button.more");
  more.onclick = () => {
    parent.append(...items.slice(shown, (shown += size)).map(render));
    set(more, { hidden: shown >= items.length, textContent: `Show more (${number(items.length - shown)} left)` });
  };
  more.onclick();
  return more;
}

function section(id, title, amount, ...children) {
  return set(el("section", el("h2", title, " ", el("span", number(amount))), ...children), { id });
}

function table(id, title, headings, items, cells, amount = items.length) {
  const body = el("tbody");
  const more = paged(body, items, (item) => el("tr", cells(item).map((cell) => el("td", cell))), 12);
  const head = el("thead", el("tr", headings.map((heading) => el("th", heading))));
  return items.length > 0 && section(id, title, amount, el("div.scroll", el("table", head, body)), more);
}

function share(element, part, whole) {
  element.style.width = `${whole > 0 ? (100 * part) / whole : 0}%`;
  return element;
}

function summary() {
  const { before, after, bound } = report.cost;
  const highest = Math.max(before[0], after[0], bound[0]);
  const bar = (label, [value, text], tone) => [
    el("span.soft", label),
    el("div.bar", share(el(`i.${tone}`), value, highest)),
    el("span", text),
  ];
  const card = (label, figure, ...rest) => el("div.card", el("p.soft", label), el("p.figure", figure), ...rest);
  const line = (amount, text, tone) => el("p", el(amount ? `span.tone.${tone}` : "span", number(amount)), ` ${text}`);
  const fated = (fate) => report.nodes.filter((node) => node.fate === fate).length;
  const [now, target] = [0, 1].map((side) => number(sum(report.pools, (pool) => pool.size[side])));
  const pending = sum(report.pending, (group) => group.names.length);
  return el(
    "div.cards",
    card(
      "Price per hour",
      [`${before[1]} → ${after[1]} `, el("small.soft", report.costChange)],
      el("p", report.againstBound && `The plan is ${report.againstBound}.`),
      el("div.prices", bar("Before", before, "kept"), bar("After", after, "filled"), bound[0] > 0 && bar("Bound", bound, "new")),
      report.estimated && el("p.soft", "~ marks an estimate from machine size."),
    ),
    card(
      "Machines",
      `${now} → ${target}`,
      line(fated("new"), "to buy", "new"),
      line(fated("removed"), "to remove", "removed"),
      line(fated("arriving"), "on their way", "arriving"),
    ),
    card(
      "Pending pods",
      `${number(pending + report.placed)} → ${number(pending)}`,
      line(report.placed, "given room", "new"),
      line(pending, "left pending", "removed"),
      line(report.moved, "running pods moved", "filled"),
    ),
  );
}

function reasons(id, title, groups) {
  const names = (all) => {
    if (all.length <= 3) return all.join(", ");
    const list = el("div");
    return el("details", el("summary", `${all[0]} and ${number(all.length - 1)} more`), list, paged(list, all, (name) => el("p", name)));
  };
  const cells = (group) => [names(group.names), el("span.badge.removed", group.reason), group.message];
  return table(id, title, ["Pods", "Reason", "Message"], groups, cells, sum(groups, (group) => group.names.length));
}

function pools() {
  const weight = (pool) => 2 * (pool.size[0] !== pool.size[1]) + (pool.size[0] > 0);
  const cells = ({ name, type, zone, price, limits, size: [now, target] }) => [
    ...[el("b", name), type, zone, price, limits.join("–")].map((cell) => el("span.tight", cell)),
    now === target ? number(now) : el(`span.tone.${target > now ? "new" : "removed"}`, `${number(now)} → ${number(target)}`),
  ];
  const ranked = [...report.pools].sort((one, other) => weight(other) - weight(one));
  return table("pools", "Pools", ["Pool", "Type", "Zone", "Price per hour", "Limits", "Machines"], ranked, cells);
}

function holds() {
  const held = report.pools.flatMap((pool) => pool.holds.map((hold) => ({ pool: pool.name, ...hold })));
  const cells = (hold) => [el("b", hold.pool), el("span.badge.arriving", hold.reason), hold.message];
  return table("holds", "Backoffs and other holds", ["Pool", "Reason", "Message"], held, cells);
}

function swatch(pod) {
  const shape = shapeOf(pod);
  const element = el(`i.${shape.kind}`);
  const hash = [...(shape.owner || keyOf(pod))].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 9973, 7);
  element.style.setProperty("--hue", (hash * 137) % 360);
  return element;
}

function sizeOf(pod) {
  const parts = RESOURCES.map(({ label, spell }, at) => shapeOf(pod).size[at] && `${spell(shapeOf(pod).size[at])} ${label}`);
  return parts.filter(Boolean).join(", ") || "no requests";
}

/** One side of a node, as bars. `others` are its pods on the other side. */
function gauges(node, pods, others) {
  const stays = new Set(others);
  const rank = (pod) => (shapeOf(pod).kind === "daemon" ? 0 : stays.has(pod) ? 1 : 2);
  pods.sort((one, other) => rank(one) - rank(other) || report.pods[one][1] - report.pods[other][1]);
  const rows = RESOURCES.flatMap(({ label, spell }, at) => {
    const room = node.room[at];
    const segment = (pod) => {
      const element = share(swatch(pod), shapeOf(pod).size[at], room);
      element.classList.toggle("moving", rank(pod) === 2);
      return set(element, { title: `${keyOf(pod)}: ${sizeOf(pod)}` });
    };
    const free = room - sum(pods, (pod) => shapeOf(pod).size[at]);
    const rest = free < 0 ? `${spell(-free)} over` : `${spell(free)} free`;
    return room > 0 ? [el("span", label), el("div.bar", pods.map(segment)), el("span", rest)] : [];
  });
  return el("div.gauges", rows);
}

function nodeRow(node) {
  const side = (label, content) => {
    const element = el("div", content);
    element.dataset.side = label;
    return element;
  };
  const why = node.why ? [el("b", node.why.reason), " ", node.why.message] : (node.fate === "new" ? PURPOSES : CAUSES)[node.cause];
  const row = el(
    "details.node",
    el(
      "summary.row",
      el("div", el("p", el("b", node.name)), el(`span.badge.${node.fate}`, FATES[node.fate]), " ", el("span.soft", node.pool)),
      side("Before", node.before ? gauges(node, node.before, node.after) : el("p.soft", "Not there yet")),
      side("After", node.after ? gauges(node, node.after, node.before) : el("p.soft", "Gone")),
      el("p.why.soft", why),
    ),
  );
  const list = (pods) => el("ul", (pods ?? []).map((pod) => el("li", swatch(pod), keyOf(pod), " ", el("span.soft", sizeOf(pod)))));
  const open = () => row.append(el("div.row.lists", el("div"), side("Before", list(node.before)), side("After", list(node.after))));
  row.addEventListener("toggle", open, { once: true });
  return row;
}

/** Every node at a glance: a cell each, filled as high as its scarcer resource is. */
function overview(canvas, shown, pick) {
  const width = canvas.clientWidth;
  const cell = Math.max(4, Math.min(26, Math.floor(Math.sqrt((width * 220) / (shown.length || 1)))));
  const across = Math.max(1, Math.floor(width / cell));
  const height = Math.ceil(shown.length / across) * cell;
  set(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const colours = Object.fromEntries(Object.keys(FATES).map((fate) => [fate, style.getPropertyValue(`--${fate}`)]));
  const side = cell - (cell > 12 ? 3 : 1);
  shown.forEach((node, index) => {
    const [x, y] = [(index % across) * cell, Math.floor(index / across) * cell];
    set(pen, { fillStyle: colours[node.fate], globalAlpha: 0.2 }).fillRect(x, y, side, side);
    set(pen, { globalAlpha: 0.9 }).fillRect(x, y + side * (1 - node.full), side, side * node.full);
  });
  const at = ({ offsetX, offsetY }) => offsetX < across * cell && shown[Math.floor(offsetY / cell) * across + Math.floor(offsetX / cell)];
  canvas.onmousemove = (event) => (canvas.title = at(event) ? `${at(event).name}: ${Math.round(100 * at(event).full)} % full` : "");
  canvas.onclick = (event) => at(event) && pick(at(event));
}

function nodes() {
  const order = Object.keys(FATES);
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  report.nodes.sort((one, other) => order.indexOf(one.fate) - order.indexOf(other.fate) || byName(one.name, other.name));
  for (const node of report.nodes) {
    const used = (at) => sum(node.after ?? node.before ?? [], (pod) => shapeOf(pod).size[at]);
    node.full = Math.min(1, Math.max(...node.room.map((room, at) => (room > 0 ? used(at) / room : 0))));
  }
  const words = (node) => {
    const pods = [...new Set([...(node.before ?? []), ...(node.after ?? [])])].map(keyOf);
    return (node.words ??= [node.name, node.pool, node.why?.reason, node.why?.message, ...pods].join("\n").toLowerCase());
  };

  const search = set(el("input"), { type: "search", placeholder: "Find a node, pod, pool or reason", ariaLabel: "Find" });
  const canvas = set(el("canvas"), { role: "img", ariaLabel: "All nodes, and how full each is" });
  const list = el("div");
  let fate = "";
  let shown = [];
  const fill = (chosen) => {
    const rows = el("div");
    list.replaceChildren(rows, chosen.length ? paged(rows, chosen, nodeRow) : el("p.soft", "No node matches."));
    return rows;
  };
  const paint = () => overview(canvas, shown, (node) => (fill(shown.slice(shown.indexOf(node))).firstChild.open = true));
  const update = () => {
    const wanted = search.value.trim().toLowerCase();
    shown = report.nodes.filter((node) => (!fate || node.fate === fate) && (!wanted || words(node).includes(wanted)));
    filters.forEach((button) => (button.ariaPressed = button.value === fate));
    fill(shown);
    paint();
  };
  const filter = (value, label) => {
    const amount = report.nodes.filter((node) => !value || node.fate === value).length;
    const button = el("button", `${label} `, el(value ? `span.tone.${value}` : "span.soft", number(amount)));
    return amount ? [set(button, { value, onclick: () => ((fate = value), update()) })] : [];
  };
  const filters = [["", "All"], ...Object.entries(FATES)].flatMap(([value, label]) => filter(value, label));
  search.oninput = update;
  addEventListener("resize", paint);
  queueMicrotask(update); // The canvas has a width only once it is in the page.

  const keys = { pod: "a pod, coloured by workload", "pod.moving": "comes or goes", daemon: "daemon", reserved: "reserved", free: "free" };
  return section(
    "nodes",
    "Nodes",
    report.nodes.length,
    el("div.tools", filters, search),
    canvas,
    el("p.legend", "One square to a node, filled as far as the plan fills it (a removed one, as it is now). Click one to see its pods."),
    el("div.legend", Object.entries(keys).map(([kind, text]) => el("span", el(`i.${kind}`), text))),
    el("div.row.heading", ["Node", "Before", "After", "Why"].map((heading) => el("span", heading))),
    list,
  );
}

document.title = `${report.headline} · shadowscale`;
document.querySelector("main").replaceWith(
  el(
    "main",
    el("p.soft", `shadowscale · plan ${report.id} · cluster as of ${report.takenAt}`),
    el("h1", report.headline),
    report.notes.length > 0 && el("p.note", report.notes.join("\n")),
    summary(),
    holds(),
    reasons("pending", "Pods that stay pending", report.pending),
    reasons("unreserved", "Reserved room that cannot be had", report.unreserved),
    table("warnings", "Warnings", ["Object", "Message"], report.warnings, (warning) => [el("b", warning.object), warning.message]),
    pools(),
    table("decisions", "Recent decisions", ["Time", "Event", "Plan", "Message"], report.decisions, (cells) =>
      cells.map((cell, at) => (at < 3 ? el("span.tight", cell) : cell)),
    ),
    nodes(),
  ),
);
