// The building blocks of every page. Cluster text enters only through `el`, as text nodes and plain properties.

const embedded = JSON.parse(document.getElementById("report").textContent);
const set = Object.assign;
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const number = (value) => value.toLocaleString("en-US", { maximumFractionDigits: 2 });

/** `selector` is a tag with classes, such as `p.soft`. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

function withData(element, data) {
  set(element.dataset, data);
  return element;
}

function section(id, title, amount, ...children) {
  return set(el("section", el("h2", title, " ", amount !== null && el("span", number(amount))), ...children), { id });
}

const listed = (id, heading, lines) => lines.length > 0 && section(id, heading, null, el("ul", lines.map((line) => el("li", line))));

/** Each cell knows its heading, which a narrow screen shows beside it. */
function tableRow(headings, cells) {
  return el("tr", cells.map((cell, at) => withData(el("td", el("div", cell)), { label: headings[at] })));
}

function tableOf(headings, body) {
  return el("table", el("thead", el("tr", headings.map((heading) => el("th", heading)))), body);
}

function card(label, figure, ...rest) {
  return el("div.card", el("p.soft", label), el("p.figure", figure), ...rest);
}

function share(element, part, whole) {
  element.style.width = `${whole > 0 ? (100 * part) / whole : 0}%`;
  return element;
}
