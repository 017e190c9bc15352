"""What Prony knows of each kind of server, and what a server says of itself."""
