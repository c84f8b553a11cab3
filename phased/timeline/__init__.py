"""What `phased phases` shows: the code phases of one program, from start to end."""
