tenant: reports
roles:
  analyst:
    capabilities: [markitdown, filesystem/write_file]
