# The scenarios that are known to fail. docs/gateway.md gives each one's reason.
server:
  - tools-call-with-logging
  - resources-subscribe
  - resources-unsubscribe
