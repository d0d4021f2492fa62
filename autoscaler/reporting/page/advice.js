// Draws advice on machine types.

const { advice, title, tables, findings } = embedded;

function tableSection({ id, title: heading, rows: [headings, ...rows] }) {
  return section(id, heading, null, tableOf(headings, el("tbody", rows.map((row) => tableRow(headings, row)))));
}

document.title = `${title} · shadowscale`;
document.querySelector("main").replaceWith(
  el(
    "main",
    el("p.soft", "shadowscale"),
    el("h1", title),
    ...tables.map(tableSection),
    listed("findings", "Also", findings),
    listed("try", "To try them", ["Save the output of -o pools as advised.yaml.", advice.replayCommand]),
    listed("assumptions", "Assumed", advice.assumptions),
    listed("warnings", "Warnings", advice.warnings),
  ),
);
