"""Proves a backend on the machine at hand, because no test of ours can cover every GPU and driver.

`verdicts` remembers each answer and otherwise asks `child`, whose process runs `comparison` through `__main__`.
"""
