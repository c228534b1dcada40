"""The reference model in plain PyTorch, and its folding into the tensors that every backend starts from."""
