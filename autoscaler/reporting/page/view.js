// What the reader has chosen, which outlives each redrawing: the search, the filter, open rows and lengths of lists.

const view = { query: "", fate: "", open: new Set(), lengths: {} };

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1) || location.search);
  set(view, { query: given.get("q") ?? "", fate: given.get("show") ?? "", open: new Set(given.getAll("open")) });
}

function writeAddress() {
  const pairs = [["q", view.query], ["show", view.fate], ...[...view.open].map((name) => ["open", name])];
  history.replaceState(null, "", `${location.pathname}#${new URLSearchParams(pairs.filter(([, value]) => value))}`);
}

/** The items that match the search. Those with the very name come first, and then those whose name starts with it. */
function found(items, names, words = () => []) {
  const wanted = view.query.trim().toLowerCase();
  if (!wanted) return items;
  const ranks = [[], [], []];
  for (const item of items) {
    const own = names(item).filter(Boolean).flatMap((name) => [name, name.split("/").pop()]).map((name) => name.toLowerCase());
    if (own.includes(wanted)) ranks[0].push(item);
    else if (own.some((name) => name.startsWith(wanted))) ranks[1].push(item);
    else if ([...own, ...words(item)].some((word) => word?.toLowerCase().includes(wanted))) ranks[2].push(item);
  }
  return ranks.flat();
}

/** A key by which an element gets the keyboard's focus back after a redrawing. */
const focusable = (element, key) => withData(element, { key });

/**
 * Fills `parent` a page at a time, so that a long list costs only what is looked at. `pinned` items show wherever they
 * are. Returns the button for the next page.
 */
function paged(id, parent, items, render, size, pinned = () => false) {
  const more = focusable(el("button.more"), `more ${id}`);
  const rows = new Map();
  const fill = () => {
    const shown = items.filter((item, at) => at < (view.lengths[id] ?? size) || rows.has(item) || pinned(item));
    const added = shown.filter((item) => !rows.has(item));
    added.forEach((item) => rows.set(item, render(item)));
    parent.replaceChildren(...shown.map((item) => rows.get(item)));
    const left = items.length - shown.length;
    set(more, { hidden: !left, textContent: `Show more (${number(left)} left)` });
    return rows.get(added[0]);
  };
  more.onclick = () => {
    view.lengths[id] = (view.lengths[id] ?? size) + size;
    const first = fill();
    (first?.querySelector("summary") ?? (first && set(first, { tabIndex: -1 })))?.focus();
  };
  fill();
  return more;
}

/** A `details` element whose content is made when it first opens. */
function folding(selector, key, summary, content) {
  const element = el(selector, focusable(summary, `fold ${key}`));
  const fill = () => element.children.length === 1 && element.append(...content());
  element.ontoggle = () => {
    if (!element.isConnected) return;
    view.open[element.open ? "add" : "delete"](key);
    if (element.open) fill();
    writeAddress();
  };
  if (view.open.has(key)) fill();
  return set(element, { open: view.open.has(key) });
}

function table(id, title, headings, items, cells, amount = items.length) {
  const body = el("tbody");
  const row = (item) => {
    const element = tableRow(headings, cells(item));
    return focusable(element, `row ${id} ${element.firstChild.textContent} ${id === "decisions" ? element.lastChild.textContent : ""}`);
  };
  const more = paged(id, body, items, row, 12);
  return items.length > 0 && section(id, title, amount, tableOf(headings, body), more);
}

/** What the reader may be looking at, likeliest first, each with how far it is from the top of the window. */
function landmarks() {
  const visible = [...document.querySelectorAll("[data-key], section[id], .search")].filter((element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  });
  const rank = (element) => (element === document.activeElement ? 0 : !element.dataset.key ? 3 : element.matches(":hover") ? 1 : 2);
  const selector = (element) => (element.dataset.key ? `[data-key="${CSS.escape(element.dataset.key)}"]` : element.id ? `#${element.id}` : ".search");
  const distance = (element) => Math.abs(element.getBoundingClientRect().top - innerHeight / 2);
  visible.sort((one, other) => rank(one) - rank(other) || distance(one) - distance(other));
  return visible.map((element) => [selector(element), element.getBoundingClientRect().top]);
}

let isRedrawing = false;

/** Runs `redraw`, and leaves the keyboard's focus and what is being read where they were. */
function keepingPlace(redraw) {
  if (isRedrawing) return redraw();
  const main = document.querySelector("main");
  const key = document.activeElement?.dataset.key;
  // At the very top the reader is watching the summary, unless the keyboard is further down.
  const marks = scrollY > 0 || key ? landmarks() : [];
  main.style.minHeight = `${main.offsetHeight}px`; // A page that is shorter for a moment would scroll by itself.
  isRedrawing = true;
  redraw();
  isRedrawing = false;
  if (key && document.activeElement?.dataset.key !== key) {
    const again = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
    (again?.tabIndex < 0 ? set(again, { tabIndex: -1 }) : again)?.focus({ preventScroll: true });
  }
  const [selector, top] = marks.find(([each]) => document.querySelector(each)) ?? [];
  const wanted = scrollY + (selector ? document.querySelector(selector).getBoundingClientRect().top - top : 0);
  main.style.minHeight = `${wanted + innerHeight}px`;
  scrollTo(scrollX, wanted);
}
