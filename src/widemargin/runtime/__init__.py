"""What every layer needs from the machine: compilation, vectors, threads and memory.

Nothing here knows about support vector machines.
"""
