collect_ignore = ["v1"]  # Its recipe imports the released code.
