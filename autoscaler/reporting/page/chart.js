// Curves over time.

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * unit >= value) * unit;
}

/** The date and time in UTC, with seconds only where the span is short. */
function dateSpeller(span) {
  return (seconds) => new Date(seconds * 1000).toISOString().slice(5, span < 3600 ? 19 : 16).replace("T", " ");
}

/**
 * Each series has a `name`, a `tone` and `points` of [time, value]. A value holds until the next, and null is a gap.
 * The legend gives the values at `cursor.time`, which a pointer, a finger or the arrow keys set, and else the last ones.
 */
function chart(title, series, start, end, spellTime, cursor = { time: null }) {
  const highest = roundedUp(Math.max(0, ...series.map(({ points }) => Math.max(...points.map(([, value]) => value ?? 0)))));
  const x = (time) => (1000 * (time - start)) / (end - start || 1);
  const y = (value) => 100 - (100 * value) / highest;
  const steps = ({ points, tone }) => {
    const path = points.map(([time, value], at) => {
      const move = points[at - 1]?.[1] == null ? `M${x(time)},` : "V";
      return value === null ? "" : `${move}${y(value)}H${x(points[at + 1]?.[0] ?? end)}`;
    });
    return svg("path", { d: path.join(""), class: tone });
  };
  const plot = svg(
    "svg",
    { viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img", "aria-label": title, tabindex: 0, "data-key": `chart ${title}` },
    svg("path", { d: "M0,0H1000M0,50H1000M0,100H1000", class: "grid" }),
    ...series.map(steps).reverse(),
  );
  const legend = el("div.legend");
  const describe = (chosen) => {
    cursor.time = chosen;
    const time = Math.min(end, Math.max(start, chosen ?? end));
    const value = ({ points }) => points.findLast(([at]) => at <= time)?.[1];
    const reading = (one) => (value(one) != null ? ` ${number(value(one))}` : "");
    const names = series.map((one) => el("span", el(`i.line.${one.tone}`), one.name, el("b", reading(one))));
    legend.replaceChildren(...names, el("span", `at ${spellTime(time)}`));
  };
  plot.onpointerdown = plot.onpointermove = (event) => describe(start + ((end - start) * event.offsetX) / plot.getBoundingClientRect().width);
  plot.onpointerleave = (event) => event.pointerType === "mouse" && plot.isConnected && describe(null);
  plot.onkeydown = ({ key }) => {
    const step = ({ ArrowLeft: -1, ArrowRight: 1 }[key] * (end - start)) / 50;
    if (step) describe(Math.min(end, Math.max(start, (cursor.time ?? end) + step)));
  };
  describe(cursor.time);
  const values = [highest, highest / 2, 0].map((value) => el("span", number(value)));
  const times = [start, (start + end) / 2, end].map((time) => el("span", spellTime(time)));
  return el("div", legend, el("div.chart", el("div.values", values), plot, el("div.times", times)));
}
