# It is refused, since a built-in has its id.
id: calendar.book
transport: {kind: sandbox_stdio, command: /bin/true}
