"""C++ kernels for training on a CPU. Each stands in for PyTorch code that does the same."""
