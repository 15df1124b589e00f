"""The parts of `pcr_backend.torch.PCA`."""
