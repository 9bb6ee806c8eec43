const KEPT = /^(h[1-6]|p|br|ul|ol|li|strong|b|em|i|code|pre|blockquote|table|thead|tbody|tr|th|td)$/;

function render({ html, truncated }) {
  const report = new DOMParser().parseFromString(html, "text/html").body;
  return [...copy(report), truncated && el("p", { className: "muted" }, "This covers only the end of a long conversation.")];
}

// A model wrote this. The host has sanitised it, and the card still takes only text and bare structure from it.
function copy(node) {
  if (node.nodeType === Node.TEXT_NODE) return [node.data];
  const children = [...node.childNodes].flatMap(copy);
  return KEPT.test(node.localName) ? [el(node.localName, {}, children)] : children;
}
