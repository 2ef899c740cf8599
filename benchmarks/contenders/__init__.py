"""Each engine behind one interface, so that all are measured by the same code.

An engine is an async context manager over a database's path. It gives `build(parents, work)`, where
`parents[n]` lists the dependencies of step n and `await work(n)` is that step, and `build` gives an async
function that makes one run. Every durable one syncs each commit to disk.
"""
