// Keeps the daemon's page up to date, and says when it cannot.

const POLL = 2000;
const PATIENCE = 15000;
let known = embedded.revision;
let heard = new Date();
const reading = { time: null }; // Where the reader is on the curve, which outlives each redrawing.

function showStatus(problem) {
  if (problem !== parts.status.textContent) parts.status.replaceChildren(problem && el("p.note.alarm", problem));
  document.querySelector("main").classList.toggle("stale", Boolean(problem));
}

function showPrices({ prices, now }) {
  const start = prices[0]?.[0];
  const series = [{ name: "Paid per hour", tone: "filled", points: prices }];
  const curve = prices.length > 0 && chart("Price per hour over time", series, start, now, dateSpeller(now - start), reading);
  parts.history.replaceChildren(curve ? section("history", "Price over time (UTC)", null, curve) : "");
}

function take(state) {
  heard = new Date();
  // A redrawing would drop the text that the reader is selecting.
  const isSelecting = !getSelection().isCollapsed && document.activeElement !== parts.search;
  const frozen = isSelecting && state.report ? "These figures are not current: the page waits while text is selected." : "";
  // A daemon that starts again has no plan at first. Its last one stays, so that the reader's place does too.
  const earlier = report && state.report === null ? " The figures below are from before." : "";
  keepingPlace(() => {
    showStatus(state.problem ? state.problem + earlier : frozen);
    if (isSelecting) return;
    if (state.report) {
      known = state.revision;
      show(state.report);
    }
    showNotes(state.notes);
    if (!earlier) showPrices(state);
  });
}

async function poll() {
  const started = Date.now();
  if (!document.hidden) {
    let state = null;
    try {
      const answer = await fetch(`?since=${encodeURIComponent(known)}`, { cache: "no-store", signal: AbortSignal.timeout(PATIENCE) });
      state = await answer.json();
    } catch {
      const problem = `The daemon is gone, or cannot be reached. This is what it showed at ${heard.toLocaleTimeString()}.`;
      keepingPlace(() => showStatus(problem));
    }
    if (state) take(state);
  }
  // A large cluster takes long to send and to draw, and should leave the daemon and the browser time for other things.
  setTimeout(poll, Math.min(Math.max(POLL, 4 * (Date.now() - started)), PATIENCE));
}

showStatus(embedded.problem);
showPrices(embedded);
setTimeout(poll, POLL);
