"""The commands, which parse flags into gin statements and call one function."""
