"""The family between its signatures and a backend, for any `Library`: all that is not arithmetic on entries.

Each call takes `(library, scores, ...)`, with the other arguments as the user gave them.
"""
