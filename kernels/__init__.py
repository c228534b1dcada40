"""Triton kernels, installed as symnet_fast.kernels. They trust their arguments; symnet_fast.ops checks them."""
