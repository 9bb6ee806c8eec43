tenant: acme
owner: {full_name: Acme Sales, email: sales@acme.example, timezone: Europe/Berlin}
connectors:
  calendar: {kind: builtin}
roles:
  guest: {capabilities: [calendar.book]}
subjects:
  "code:spring":
    role: guest
    config: {calendar.book: {max_bookings: 1}}
