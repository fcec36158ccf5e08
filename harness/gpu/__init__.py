"""Which GPUs can be used, and what has been proved on them."""
