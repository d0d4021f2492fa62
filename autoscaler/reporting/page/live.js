// Keeps the daemon's page up to date, and says when it cannot.

const POLL = 2000;
const PATIENCE = 15000;
let known = embedded.revision;
let heard = new Date();

function showStatus(problem) {
  if (problem !== parts.status.textContent) parts.status.replaceChildren(problem && el("p.note.alarm", problem));
  document.querySelector("main").classList.toggle("stale", Boolean(problem));
}

function showPrices({ prices, now }) {
  if (parts.history.matches(":hover")) return; // The reader is following the curve.
  const start = prices[0]?.[0];
  const series = [{ name: "Paid per hour", tone: "filled", points: prices }];
  const curve = prices.length > 0 && chart("Price per hour over time", series, start, now, dateSpeller(now - start));
  parts.history.replaceChildren(curve ? section("history", "Price over time (UTC)", null, curve) : "");
}

function take(state) {
  heard = new Date();
  // A redrawing would drop the text that the reader is selecting.
  if ("report" in state && getSelection().isCollapsed) {
    known = state.revision;
    show(state.report);
  }
  showStatus(state.problem);
  showNotes(state.notes);
  showPrices(state);
}

async function poll() {
  const started = Date.now();
  if (!document.hidden) {
    let state = null;
    try {
      const answer = await fetch(`?since=${encodeURIComponent(known)}`, { cache: "no-store", signal: AbortSignal.timeout(PATIENCE) });
      state = await answer.json();
    } catch {
      showStatus(`The daemon is gone, or cannot be reached. This is what it showed at ${heard.toLocaleTimeString()}.`);
    }
    if (state) take(state);
  }
  // A large cluster takes long to send and to draw, and should leave the daemon and the browser time for other things.
  setTimeout(poll, Math.min(Math.max(POLL, 4 * (Date.now() - started)), PATIENCE));
}

showStatus(embedded.problem);
showPrices(embedded);
setTimeout(poll, POLL);
