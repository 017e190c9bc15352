"""`prony tune`. It runs the user's commands, so it is in the command's own package, which no service may import."""
