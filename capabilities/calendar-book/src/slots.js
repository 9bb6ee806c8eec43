function render({ slots, can_book }) {
  if (slots.length === 0) return [el("p", {}, "No free times in this period.")];
  const format = (options) => new Intl.DateTimeFormat(context.locale, { timeZone: context.timeZone, ...options });
  const [date, time] = [format({ dateStyle: "full" }), format({ timeStyle: "short" })];
  const zone = time.resolvedOptions().timeZone;
  const minutes = (new Date(slots[0].end) - new Date(slots[0].start)) / 60000;

  const button = (day, { start }) => {
    const label = time.format(new Date(start));
    const onclick = ({ target }) => {
      main.querySelector(".chosen")?.classList.remove("chosen");
      target.classList.add("chosen");
      const call = { name: "calendar_book", arguments: { duration_min: minutes, preferred_times: [start] } };
      say(`I'd like ${minutes} minutes on ${day} at ${label}, ${zone} time (${start}).`, call);
    };
    return el("button", { onclick, disabled: !can_book, ariaLabel: `${day}, ${label}` }, label);
  };
  const days = Map.groupBy(slots, ({ start }) => date.format(new Date(start)));
  return [
    el("h1", {}, can_book ? "Pick a time" : "Free times"),
    el("p", { className: "muted" }, `${minutes} minutes, ${zone} time`, !can_book && ". Booking is not available here."),
    ...[...days].flatMap(([day, slots]) => [
      el("h2", {}, day),
      el("div", { className: "row" }, slots.map((slot) => button(day, slot))),
    ]),
  ];
}
