function render({ topic, start, end, invited_email, event_id }) {
  const when = new Intl.DateTimeFormat(context.locale, { timeZone: context.timeZone, dateStyle: "full", timeStyle: "short" });
  const zone = when.resolvedOptions().timeZone;
  const ask = (label, text, name, more) => el("button", { onclick: () => say(text, { name, arguments: { event_id, ...more } }) }, label);
  return [
    el("h1", {}, `Booked: ${topic}`),
    el("p", {}, when.formatRange(new Date(start), new Date(end))),
    el("p", { className: "muted" }, `${zone} time`, invited_email && `, for ${invited_email}`),
    el(
      "div",
      { className: "row" },
      invited_email && ask("Mail me the details", `Please mail me a confirmation of booking ${event_id}, in ${zone} time.`, "send_confirmation", { tz: zone }),
      ask("Cancel the meeting", `Please cancel booking ${event_id}.`, "calendar_cancel"),
    ),
  ];
}
