// The nodes of a plan: all of them at a glance, and each with its pods before and after.

const FATES = { new: "New", removed: "To remove", leaving: "Draining", waiting: "Waiting", arriving: "Arriving", filled: "Gains pods", kept: "Unchanged" };
const CAUSES = {
  empty: "It is empty.",
  repack: "Its pods fit on other nodes.",
  replacement: "Cheaper or preferred machines replace it.",
  unready: "It is not ready.",
  requested: "Its annotation asks for this.",
};
const PURPOSES = {
  pods: "Pending pods or reserved room need it.",
  minimum: "Its pool is below its minimum.",
  replacement: "It replaces dearer or less preferred nodes.",
};
const RESOURCES = [
  { label: "cpu", spell: (value) => number(value / 1000) },
  { label: "mem", spell: (value) => `${number(value / 2 ** 30)} Gi` },
  { label: "gpu", spell: number },
];

const shapeOf = (pod) => report.shapes[report.pods[pod][1]];
const keyOf = (pod) => `${shapeOf(pod).namespace}/${report.pods[pod][0]}`;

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
  pods = pods.toSorted((one, other) => rank(one) - rank(other) || report.pods[one][1] - report.pods[other][1]);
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

function podList(pods, note) {
  const item = (pod) => el("li", swatch(pod), keyOf(pod), " ", el("span.soft", sizeOf(pod)), " ", note(report.routes.get(pod)));
  return el("ul", (pods ?? []).map(item));
}

function nodeRow(node) {
  const side = (label, content) => withData(el("div", content), { side: label });
  const lost = node.evicted.length > 0 && `These pods are evicted, and get no other place: ${node.evicted.join(", ")}.`;
  const cause = [lost && node.cause === "empty" ? "It has only expendable pods." : (node.fate === "new" ? PURPOSES : CAUSES)[node.cause], lost];
  const why = node.why ? [el("b", node.why.reason), " ", node.why.message] : cause.filter(Boolean).join(" ");
  const machine = node.machine && node.machine !== node.name && el("p.machine.soft", node.machine);
  const summary = el(
    "summary.row",
    el("div", el("p", el("b", node.name)), el(`span.badge.${node.fate}`, FATES[node.fate]), " ", el("span.soft", node.pool), machine),
    side("Before", node.before ? gauges(node, node.before, node.after) : el("p.soft", "Not there yet")),
    side("After", node.after ? gauges(node, node.after, node.before) : el("p.soft", "Gone")),
    el("p.why.soft", why),
  );
  const goes = (route) => route && el("span.badge.removed", `to ${route.to}`);
  const comes = (route) => route && el("span.badge.new", route.from ? `gained from ${route.from}` : "gained, pending now");
  const lists = () => [el("div.row.lists", el("div"), side("Before", podList(node.before, goes)), side("After", podList(node.after, comes)))];
  return folding("details.node", node.name, summary, lists);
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

/** Puts the nodes of a new report in order, and works out what each drawing of them needs. */
function prepareNodes() {
  const order = Object.keys(FATES);
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  report.nodes.sort((one, other) => order.indexOf(one.fate) - order.indexOf(other.fate) || byName(one.name, other.name));
  report.routes = new Map(report.moves.map(([pod, from, to]) => [pod, { from, to }]));
  for (const node of report.nodes) {
    const used = (at) => sum(node.after ?? node.before ?? [], (pod) => shapeOf(pod).size[at]);
    node.full = Math.min(1, Math.max(...node.room.map((room, at) => (room > 0 ? used(at) / room : 0))));
  }
}

/** The running pods that have just the name which is searched for, each with its node. */
function namedPods() {
  const wanted = view.query.trim().toLowerCase();
  const isWanted = (pod) => wanted.endsWith(report.pods[pod][0]) && [report.pods[pod][0], keyOf(pod)].includes(wanted);
  return wanted ? report.nodes.flatMap((node) => (node.before ?? []).filter(isWanted).map((pod) => ({ pod, node }))) : [];
}

function nodes(redraw) {
  const podsOf = (node) => (node.podKeys ??= [...new Set([...(node.before ?? []), ...(node.after ?? [])])].map(keyOf).join("\n"));
  const exact = new Set(namedPods().map(({ pod }) => pod));
  const named = (node) => (exact.size ? (node.before ?? node.after ?? []).filter((pod) => exact.has(pod)).map(keyOf) : []);
  const words = (node) => [node.pool, FATES[node.fate], node.why?.reason, node.why?.message, podsOf(node)];
  const shown = found(report.nodes.filter((node) => !view.fate || node.fate === view.fate), (node) => [node.name, node.machine, ...named(node)], words);

  const filter = (value, label) => {
    const amount = report.nodes.filter((node) => !value || node.fate === value).length;
    const button = focusable(el("button", `${label} `, el(value ? `span.tone.${value}` : "span.soft", number(amount))), `show ${value}`);
    const choose = () => (set(view, { fate: value }), writeAddress(), redraw());
    return amount || value === view.fate ? [set(button, { ariaPressed: value === view.fate, onclick: choose })] : [];
  };
  const pick = (node) => {
    view.open.add(node.name);
    writeAddress();
    redraw();
    const summary = document.querySelector(`[data-key="fold ${CSS.escape(node.name)}"]`);
    summary.focus({ preventScroll: true });
    summary.scrollIntoView({ block: "center" });
  };
  const canvas = set(el("canvas"), { role: "img", ariaLabel: "All nodes, and how full each is" });
  canvas.paint = () => overview(canvas, shown, pick); // It has a width only once it is in the page.

  const rows = el("div");
  const keys = { pod: "a pod, coloured by workload", "pod.moving": "comes or goes", daemon: "daemon", reserved: "reserved", free: "free" };
  return section(
    "nodes",
    "Nodes",
    report.nodes.length,
    el("div.tools", [["", "All"], ...Object.entries(FATES)].flatMap(([value, label]) => filter(value, label))),
    canvas,
    el("p.legend", "One square to a node, filled as far as the plan fills it (a removed one, as it is now). Click one to see its pods."),
    el("div.legend", Object.entries(keys).map(([kind, text]) => el("span", el(`i.${kind}`), text))),
    el("div.row.heading", ["Node", "Before", "After", "Why"].map((heading) => el("span", heading))),
    rows,
    paged("nodes", rows, shown, nodeRow, 40, (node) => view.open.has(node.name)),
    !shown.length && el("p.soft", report.nodes.length ? "No node matches." : "There is no node."),
  );
}
