"""From a whole model to tasks for its slowest modules, and from their kernels back to the model."""
