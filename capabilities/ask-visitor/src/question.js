function render({ question, kind, options, allow_chat }) {
  const answers = kind === "multi" ? several(options) : one(kind === "yes_no" ? ["Yes", "No"] : options);
  return [el("h1", {}, question), answers, allow_chat && ownWords()];
}

function one(options) {
  const choose = ({ target }) => {
    main.querySelector(".chosen")?.classList.remove("chosen");
    target.classList.add("chosen");
    say(target.textContent);
  };
  return el("div", { className: "row" }, options.map((option) => el("button", { onclick: choose }, option)));
}

function several(options) {
  const boxes = options.map((value) => el("input", { type: "checkbox", value }));
  const send = () => say(boxes.filter((box) => box.checked).map((box) => box.value).join("; ") || "None of these");
  const labels = boxes.map((box) => el("label", {}, box, ` ${box.value}`));
  return el("div", {}, labels, el("div", { className: "row" }, el("button", { onclick: send }, "Send")));
}

// Not a form: the frame's sandbox may forbid submitting one.
function ownWords() {
  const send = () => input.value.trim() && say(input.value.trim());
  const input = el("input", { type: "text", placeholder: "Or type an answer", ariaLabel: "Your own answer" });
  input.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && send());
  return el("div", { className: "row" }, input, el("button", { onclick: send }, "Reply"));
}
