// Draws what a replay found.

const { replay, title, caution, rows, causes, pools, alternatives, findings } = embedded;
const start = replay.start ? Date.parse(replay.start) / 1000 : 0;
const [unit, unitName] = replay.seconds > 2 * 86400 ? [86400, "day"] : replay.seconds > 7200 ? [3600, "hour"] : [60, "minute"];
const spellTime = replay.start ? dateSpeller(replay.seconds) : (seconds) => `${unitName} ${number(Math.round((10 * seconds) / unit) / 10)}`;

function curves(id, heading, ...lines) {
  const timed = (values) => values.map((value, at) => [start + (at * replay.seconds) / values.length, value]);
  const series = lines.map(([name, key, tone]) => ({ name, tone, points: timed(replay.curves[key]) }));
  return replay.curves.cost.length > 0 && section(id, heading, null, chart(heading, series.filter(({ points }) => points.length), start, start + replay.seconds, spellTime));
}

function costCard([name, total, monthly, against]) {
  return card(name, total, el("p", `${monthly} a month`), against && el("p.soft", against));
}

function rowsOf(id, heading, headings, items) {
  return items.length > 0 && section(id, heading, null, tableOf(headings, el("tbody", items.map((cells) => tableRow(headings, cells)))));
}

document.title = `${title} · shadowscale`;
document.querySelector("main").replaceWith(
  el(
    "main",
    el("p.soft", "shadowscale"),
    el("h1", title),
    caution && el("p.note", caution),
    el("div.cards.even", rows.map(costCard)),
    rowsOf("alternatives", "What other settings would have cost", ["Settings", "Cost", "Change", "Evictions", "Waits: mean / p90 / worst"], alternatives),
    rowsOf("causes", "Where the money above the bound went", ["Cause", "Cost", "Of the total", "To pay less"], causes),
    rowsOf("pools", "What each pool cost", ["Pool", "Machine-hours", "Cost"], pools),
    listed("findings", "Pods and machines", findings),
    curves("cost", "Price per hour", ["shadowscale", "cost", "filled"], ["Paid", "paid", "arriving"], ["Lower bound", "bound", "new"]),
    curves("machines", "Machines", ["Machines", "machines", "filled"]),
    curves("pods", "Pods", ["Running", "running", "new"], ["Waiting", "waiting", "removed"]),
    listed("assumptions", "Assumed", replay.assumptions),
    listed("warnings", "Warnings", replay.warnings),
  ),
);
