"""The commands: arguments, progress and messages."""
