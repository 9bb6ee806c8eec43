# No scenario is known to fail.
server: []
