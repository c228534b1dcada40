"""Every option, declared once with its type, default and help, for Python and for the command line.

`groups` holds those that several commands share, `commands` joins them for each command, and `keywords` turns such a
class into a function's parameters. Nothing here imports torch, so that help is quick.
"""
