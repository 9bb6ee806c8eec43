function render({ hits }) {
  if (hits.length === 0) return [el("p", {}, "No note matches.")];
  const row = ({ title, path, summary }) =>
    el("li", {}, el("h2", {}, title || path), summary && el("p", {}, summary), el("p", { className: "muted" }, path));
  return [el("h1", {}, hits.length === 1 ? "1 note" : `${hits.length} notes`), el("ul", { className: "rows" }, hits.map(row))];
}
