"""The options of the public functions and of the commands. Nothing here imports torch, so that help is quick.

`shared` has the type and help of those that several functions take, `signatures` reads them back from a function, and
`configs` has the small bundles in which they travel to the layer that needs them.
"""
